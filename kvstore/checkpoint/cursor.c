#include "kvstore/checkpoint/cursor.h"

#include "kvstore/snapshot/chunk.h"

static bool is_needed(const checkpoint_load *load, const Checkpoint__Part *part,
                      uint32_t saved_partitions)
{
    if (load->wanted == NULL)
        return true;
    for (size_t i = 0; i < part->n_partitions; i++) {
        hash_range range = partition_range(part->partitions[i], saved_partitions);
        uint32_t last = partition_of_hash(range.last, load->partitions);
        for (uint32_t number = partition_of_hash(range.first, load->partitions); number <= last;
             number++)
            if (load->wanted[number])
                return true;
    }
    return false;
}

/* Moves on to a part that is needed, or gives CORF_DONE. */
static corf_status next_part(checkpoint_cursor *self, const Checkpoint__Part **part)
{
    const checkpoint_load *load = self->load;
    for (; self->link < load->chain->count; self->link++, self->next_part = 0) {
        const Checkpoint__Manifest *manifest = load->chain->links[self->link];
        while (self->next_part < manifest->n_parts) {
            *part = manifest->parts[self->next_part++];
            if (is_needed(load, *part, manifest->partitions))
                return checkpoint_part_path(&self->folder, load->dir, manifest->number,
                                            CHECKPOINT_COMPLETE, (*part)->number);
        }
    }
    return CORF_DONE;
}

corf_status checkpoint_load_check(const checkpoint_load *load)
{
    checkpoint_cursor cursor = {.load = load};
    const Checkpoint__Part *part;
    corf_status status;
    while ((status = next_part(&cursor, &part)) == CORF_OK)
        TRY(checkpoint_check_contents(cursor.folder.text, part, load->interrupted));
    return status == CORF_DONE ? CORF_OK : status;
}

/* A shard rescues all its replicas, and the manifest says which of them count. */
static bool is_listed(const checkpoint_cursor *self, const part_chunk *chunk)
{
    const Checkpoint__Manifest *manifest = self->load->chain->links[self->link];
    const Checkpoint__Part *part = manifest->parts[self->next_part - 1];
    return !manifest->rescued ||
           snapshot_chunk_is_among(chunk->bytes, chunk->size, part->partitions, part->n_partitions);
}

corf_status checkpoint_cursor_next(checkpoint_cursor *self, part_chunk *chunk)
{
    const checkpoint_load *load = self->load;
    while (load->interrupted == NULL || !atomic_load(load->interrupted)) {
        if (self->reader == NULL) {
            const Checkpoint__Part *part;
            TRY(next_part(self, &part));
            TRY(part_reader_open(self->folder.text, part, load->table != NULL ? *load->table : 0,
                                 &self->reader));
        }
        corf_status status = part_reader_next(self->reader, chunk);
        bool is_wanted = status == CORF_OK && (load->table == NULL || chunk->table == *load->table);
        if (is_wanted && is_listed(self, chunk))
            return CORF_OK;
        if (status != CORF_OK && status != CORF_DONE)
            return status;
        if (!is_wanted)
            checkpoint_cursor_close(self);
    }
    return fail(CORF_INTERRUPTED, "interrupted while reading a checkpoint in %s", load->dir);
}

void checkpoint_cursor_close(checkpoint_cursor *self)
{
    part_reader_free(self->reader);
    self->reader = NULL;
}
