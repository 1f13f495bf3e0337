/* A new copy of a partition, portion by portion, from the last copy in its chain. */
#include "server/history.h"
#include "server/state.h"

static corf_status take_ending(shard *self, const Wire__Change *change, uint32_t partition,
                               const bool *mask)
{
    for (size_t i = 0; i < change->n_standings; i++) {
        const Wire__Standing *standing = change->standings[i];
        writer *by = writers_find(self, standing->writer);
        if (by == NULL)
            continue;
        by->numbers[partition] = standing->number;
        for (size_t k = 0; k < standing->n_spent; k++)
            TRY(writer_spend(by, standing->spent[k]->serial, standing->spent[k]->refusal));
    }
    holding *held = &self->holdings[partition];
    held->tenure = HELD;
    held->sequence = change->number;
    held->committed = MAX(held->committed, change->committed);
    return snapshot_load_end(self->store, mask);
}

static corf_status take(shard *self, const Wire__Change *change, const parcel *load)
{
    uint32_t partition = parcel_runs(load)->partition;
    TRY(chains_clear_litter(self, partition));
    if (change->kind == WIRE__CHANGE__KIND__FILLED)
        return take_ending(self, change, partition, parcel_mask(self, load));
    if (self->tables.items[change->table]->status == TABLE_DROPPED)
        return CORF_OK;
    if (change->kind == WIRE__CHANGE__KIND__PIECE) {
        TRY(shard_check_room(self, load->values.size));
        history_note_change(self, change->table, self->position + 1);
        return snapshot_load(self->tables.items[change->table]->rows, load->values.data,
                             load->values.size, parcel_mask(self, load));
    }
    writer *by = writers_find(self, change->writer);
    return by != NULL ? writer_stage(by, change->write, change->table, *load, 0) : CORF_OK;
}

corf_status arriving_take(shard *self, const Wire__Change *change, const parcel *load)
{
    corf_status status = take(self, change, load);
    if (status == CORF_OK)
        return CORF_OK;
    return fail_within(status, "cannot take a copy of partition %u", parcel_runs(load)->partition);
}
