#include "kvstore/checkpoint_load.h"

#include "kvstore/snapshot.h"
#include "kvstore/table.h"

static bool is_needed(const checkpoint_load *load, const Checkpoint__Part *part,
                      uint32_t partitions_then)
{
    if (load->wanted == NULL)
        return true;
    for (size_t i = 0; i < part->n_partitions; i++) {
        uint64_t first = partition_first_hash(part->partitions[i], partitions_then);
        uint64_t last = partition_last_hash(part->partitions[i], partitions_then);
        uint32_t end = partition_of_hash(last, load->partitions);
        for (uint32_t now = partition_of_hash(first, load->partitions); now <= end; now++)
            if (load->wanted[now])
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

/* A shard rescues all its copies, and the manifest says which of them count. */
static bool is_listed(const checkpoint_cursor *self, const part_piece *piece)
{
    const Checkpoint__Manifest *manifest = self->load->chain->links[self->link];
    const Checkpoint__Part *part = manifest->parts[self->next_part - 1];
    return !manifest->rescued ||
           snapshot_piece_is_among(piece->bytes, piece->size, part->partitions, part->n_partitions);
}

corf_status checkpoint_cursor_next(checkpoint_cursor *self, part_piece *piece)
{
    const checkpoint_load *load = self->load;
    while (load->interrupted == NULL || !atomic_load(load->interrupted)) {
        if (self->reader == NULL) {
            const Checkpoint__Part *part;
            TRY(next_part(self, &part));
            TRY(part_reader_open(self->folder.text, part, load->table != NULL ? *load->table : 0,
                                 &self->reader));
        }
        corf_status status = part_reader_next(self->reader, piece);
        bool is_wanted = status == CORF_OK && (load->table == NULL || piece->table == *load->table);
        if (is_wanted && is_listed(self, piece))
            return CORF_OK;
        if (is_wanted)
            continue;
        if (status != CORF_OK && status != CORF_DONE)
            return status;
        checkpoint_cursor_close(self);
    }
    return fail(CORF_INTERRUPTED, "interrupted while reading a checkpoint in %s", load->dir);
}

void checkpoint_cursor_close(checkpoint_cursor *self)
{
    part_reader_free(self->reader);
    self->reader = NULL;
}
