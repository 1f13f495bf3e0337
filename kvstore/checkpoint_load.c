#include "kvstore/checkpoint_load.h"

#include "kvstore/checkpoint_part.h"
#include "kvstore/table.h"

typedef struct reading {
    const checkpoint_load *load;
    checkpoint_visitor *visit;
    void *context;
} reading;

typedef corf_status part_action(const reading *self, const char *folder,
                                const Checkpoint__Part *part);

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

static corf_status each_needed_part(const reading *self, part_action *act)
{
    const checkpoint_load *load = self->load;
    for (size_t link = 0; link < load->chain->count; link++) {
        const Checkpoint__Manifest *manifest = load->chain->links[link];
        for (size_t i = 0; i < manifest->n_parts; i++) {
            const Checkpoint__Part *part = manifest->parts[i];
            file_path folder;
            TRY(checkpoint_part_path(&folder, load->dir, manifest->number, CHECKPOINT_COMPLETE,
                                     part->number));
            if (is_needed(load, part, manifest->partitions))
                TRY(act(self, folder.text, part));
        }
    }
    return CORF_OK;
}

static corf_status check_part(const reading *self, const char *folder, const Checkpoint__Part *part)
{
    return checkpoint_check_contents(folder, part, self->load->interrupted);
}

corf_status checkpoint_load_check(const checkpoint_load *load)
{
    return each_needed_part(&(reading){.load = load}, check_part);
}

static corf_status give_pieces(const reading *self, const char *folder, part_reader *reader)
{
    const checkpoint_load *load = self->load;
    while (load->interrupted == NULL || !atomic_load(load->interrupted)) {
        part_piece piece;
        corf_status status = part_reader_next(reader, &piece);
        if (status != CORF_OK)
            return status == CORF_DONE ? CORF_OK : status;
        if (load->table != NULL && piece.table != *load->table)
            return CORF_OK;
        status = self->visit(self->context, piece.table, piece.bytes, piece.size);
        if (status != CORF_OK)
            return status == CORF_CORRUPT ? fail_within(status, "%s", folder) : status;
    }
    return fail(CORF_INTERRUPTED, "interrupted while reading %s", folder);
}

static corf_status read_part(const reading *self, const char *folder, const Checkpoint__Part *part)
{
    part_reader *reader = NULL;
    TRY(part_reader_open(folder, part, self->load->table != NULL ? *self->load->table : 0,
                         &reader));
    corf_status status = give_pieces(self, folder, reader);
    part_reader_free(reader);
    return status;
}

corf_status checkpoint_load_pieces(const checkpoint_load *load, checkpoint_visitor *visit,
                                   void *context)
{
    return each_needed_part(&(reading){load, visit, context}, read_part);
}
