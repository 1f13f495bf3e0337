/* A checksum of each partition, at a point in its changes that is the same for every copy. */
#include "server/state.h"

void audit_clear(shard *self)
{
    audit *task = &self->audit;
    EACH (unread, &task->unread)
        snapshot_free(*unread);
    free(task->unread.items);
    free(task->partitions.items);
    free(task->sums);
    *task = (audit){0};
}

/* If that cannot be done, the partitions go unreported, and the copies are not called equal. */
corf_status audit_add(shard *self, uint64_t position, const parcel *part)
{
    audit *task = &self->audit;
    if (position != task->position)
        return CORF_OK;
    if (task->sums == NULL)
        task->sums = calloc(self->partitions, sizeof *task->sums);
    snapshot *taken;
    if (task->sums == NULL || !list_room(&task->unread, 1) ||
        !list_room(&task->partitions, part->run_count) ||
        snapshot_take(self->store, &(snapshot_request){.partitions = parcel_mask(self, part)},
                      &taken) != CORF_OK)
        return CORF_OK;
    task->unread.items[task->unread.count++] = taken;
    for (size_t i = 0; i < part->run_count; i++)
        task->partitions.items[task->partitions.count++] = parcel_runs(part)[i].partition;
    return CORF_OK;
}

bool audit_go_on(shard *self)
{
    audit *task = &self->audit;
    if (task->unread.count == 0)
        return false;
    snapshot_piece piece;
    corf_status status = snapshot_read(task->unread.items[0], &piece);
    if (status == CORF_OK && piece.size > 0) {
        uint32_t partition;
        uint64_t digest = snapshot_piece_digest(&piece, &partition);
        task->sums[partition] += digest * (2 * shard_table_number(self, piece.table) + 1);
    } else if (status == CORF_DONE) {
        snapshot_free(task->unread.items[0]);
        list_remove(&task->unread, 0, 1);
        self->report_at = self->now;
    } else if (status != CORF_OK) {
        audit_clear(self);
    }
    return true;
}
