/* Saving the partitions that a shard heads as a part of a checkpoint, and loading those it holds.
 */
#include "server/state.h"

/* The coordinator then tells the writers not to time out. */
static const nanoseconds report_holding_after = 50 * MILLISECOND;

static void abandon(shard *self)
{
    saving *task = &self->saving;
    if (task->phase != SAVE_NONE && self->config.archive != NULL)
        self->config.archive->abandon(self->config.archive);
    snapshot_free(task->snapshot);
    task->snapshot = NULL;
    task->phase = SAVE_NONE;
    task->failed.status = CORF_OK;
}

void saving_forget(shard *self)
{
    abandon(self);
    snapshot_free(self->saving.base);
    self->saving.base = NULL;
    self->saving.base_checkpoint = 0;
}

static void conclude(shard *self, corf_status status)
{
    saving *task = &self->saving;
    if (status == CORF_DONE) {
        task->base = task->snapshot;
        task->base_checkpoint = task->checkpoint;
        task->snapshot = NULL;
    } else {
        failure kept = {0};
        failure_keep(&kept, status);
        abandon(self);
        task->failed = kept;
    }
    task->phase = SAVE_OVER;
    self->report_at = self->now;
}

static corf_status take_snapshot(shard *self, const Wire__Save *save)
{
    saving *task = &self->saving;
    if (self->config.archive == NULL)
        return fail(CORF_INVALID, "it has no --checkpoint-dir");
    if (save->parent != 0 && save->parent != task->base_checkpoint)
        return fail(CORF_CONFLICT, "it cannot tell what has changed since the last checkpoint");
    snapshot_request wanted = {.partitions = self->heads,
                               .base = save->parent != 0 ? task->base : NULL,
                               .as_base = true,
                               .paced = true};
    return snapshot_take(self->store, &wanted, &task->snapshot);
}

void saving_begin(shard *self, const Wire__Save *save)
{
    saving *task = &self->saving;
    abandon(self);
    /* Or a dump of what has changed since its step would lack the writes that were under way. */
    self->least_step = MAX(self->least_step, save->step);
    bool heads_any = memchr(self->heads, true, self->partitions) != NULL;
    self->changed &= save->checkpoint == 0;
    if (save->checkpoint == 0 || !heads_any) {
        saving_forget(self);
        return;
    }
    task->checkpoint = save->checkpoint;
    checkpoint__part__init(&task->part);
    corf_status status = take_snapshot(self, save);
    snapshot_free(task->base);
    task->base = NULL;
    task->base_checkpoint = 0;
    if (status != CORF_OK) {
        conclude(self, status);
        return;
    }
    task->phase = SAVE_READING;
    task->part.number = self->number;
    self->config.archive->begin(self->config.archive, save->checkpoint, self->number);
}

static corf_status save_piece(shard *self)
{
    saving *task = &self->saving;
    archive *folder = self->config.archive;
    snapshot_piece piece;
    corf_status status = snapshot_read(task->snapshot, &piece);
    if (status == CORF_DONE) {
        folder->finish(folder);
        task->phase = SAVE_WRITING;
        return CORF_OK;
    }
    if (status != CORF_OK || piece.size == 0)
        return status;
    slice copy = slice_copy(self->out->pool, piece.bytes, piece.size);
    if (copy.owner == NULL)
        return fail_no_memory();
    folder->put(folder, shard_table_number(self, piece.table), copy);
    task->part.bytes += copy.size;
    slice_drop(&copy);
    return CORF_OK;
}

bool saving_go_on(shard *self)
{
    saving *task = &self->saving;
    if (task->phase != SAVE_READING && task->phase != SAVE_WRITING)
        return false;
    archive *folder = self->config.archive;
    Checkpoint__Part written = CHECKPOINT__PART__INIT;
    corf_status status = folder->outcome(folder, &written);
    task->part.files = written.files;
    task->part.n_files = written.n_files;
    bool more = status == CORF_OK && task->phase == SAVE_READING && folder->has_room(folder);
    if (more)
        status = save_piece(self);
    if (status != CORF_OK)
        conclude(self, status);
    return more;
}

/* The rows that are copied for the checkpoint leave memory as it is written, so writers that have
 * caught up with the budget, or with the machine, go on at the pace of the disk. */
bool shard_holds_writer(shard *self, size_t bytes)
{
    if (self->saving.phase != SAVE_READING)
        return false;
    bool is_short = snapshot_crowds_out(self->saving.snapshot, bytes) ||
                    shard_check_room(self, bytes) != CORF_OK;
    if (is_short)
        self->report_at = MIN(self->report_at, self->now + report_holding_after);
    return is_short;
}

static corf_status load_piece(void *context, uint32_t table, const void *piece, size_t size)
{
    shard *self = context;
    shard_table *into;
    TRY(shard_find_table(self, table, &into));
    if (into->status == TABLE_DROPPED)
        return CORF_OK;
    TRY(shard_check_room(self, size));
    return snapshot_load(into->rows, piece, size, self->chosen);
}

corf_status checkpoint_load(shard *self, uint64_t checkpoint)
{
    archive *folder = self->config.archive;
    if (folder == NULL)
        return fail(CORF_INVALID, "it has no --checkpoint-dir");
    for (uint32_t partition = 0; partition < self->partitions; partition++)
        self->chosen[partition] = self->holdings[partition].tenure == HELD;
    TRY(folder->load(folder, checkpoint, self->partitions, self->chosen, load_piece, self));
    return snapshot_load_end(self->store, self->chosen);
}

/* A shrink or a clear would copy every row that the checkpoint has yet to write, all at once. */
bool saving_holds_sweep(shard *self, const Wire__Write *write)
{
    bool sweeps =
        write->kind == WIRE__WRITE__KIND__SHRINK || write->kind == WIRE__WRITE__KIND__CLEAR;
    if (!sweeps || self->saving.phase != SAVE_READING)
        return false;
    self->report_at = MIN(self->report_at, self->now + report_holding_after);
    return true;
}
