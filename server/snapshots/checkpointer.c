#include "server/snapshots/checkpointer.h"

#include <inttypes.h>

#include "common/checkpoint/manifest.h"
#include "kvstore/snapshot.h"

/* The coordinator then tells the writers not to time out. */
static const nanoseconds report_holding_within = 50 * MILLISECOND;

static void abandon(checkpointer *self)
{
    checkpoint_store *folder = self->state->context.config.checkpoints;
    if (self->phase != SAVE_NONE && folder != NULL)
        folder->abandon(folder);
    snapshot_free(self->snapshot);
    self->snapshot = NULL;
    self->phase = SAVE_NONE;
}

static void forget_base(checkpointer *self)
{
    snapshot_free(self->base);
    self->base = NULL;
    self->base_checkpoint = 0;
}

void checkpointer_clear(checkpointer *self)
{
    abandon(self);
    forget_base(self);
}

static void conclude(checkpointer *self, corf_status status)
{
    ASSERT(status != CORF_OK && self->base == NULL);
    if (status == CORF_DONE) {
        self->base = self->snapshot;
        self->base_checkpoint = self->checkpoint;
        self->snapshot = NULL;
    } else {
        failure_keep(&self->failed, status);
        abandon(self);
    }
    self->phase = SAVE_OVER;
    context_report_within(&self->state->context, 0);
}

static corf_status check_has_folder(const shard_state *state)
{
    bool has_folder = state->context.config.checkpoints != NULL;
    return has_folder ? CORF_OK : fail(CORF_INVALID, "it has no --checkpoint-dir");
}

static corf_status take_snapshot(checkpointer *self, uint64_t parent)
{
    TRY(check_has_folder(self->state));
    if (parent != 0 && parent != self->base_checkpoint)
        return fail(CORF_CONFLICT, "it cannot tell what has changed since the last checkpoint");
    ASSERT_RULE(18, state_next_commit(self->state) == NULL);
    snapshot_request request = {.partitions = self->state->replicas.heads,
                                .base = parent != 0 ? self->base : NULL,
                                .as_base = true,
                                .paced = true};
    return snapshot_take(self->state->tables.store, &request, &self->snapshot);
}

void checkpointer_begin(checkpointer *self, const Wire__Save *record)
{
    shard_state *state = self->state;
    abandon(self);
    tables_raise_least_step(&state->tables, record->step);
    if (record->checkpoint != 0)
        tables_set_unsaved(&state->tables, false);
    if (record->checkpoint == 0 || !memchr(state->replicas.heads, true, state->replicas.count)) {
        forget_base(self);
        return;
    }
    self->checkpoint = record->checkpoint;
    self->failed.status = CORF_OK;
    checkpoint__part__init(&self->part);
    corf_status status = take_snapshot(self, record->parent);
    forget_base(self);
    if (status != CORF_OK) {
        conclude(self, status);
        return;
    }
    self->phase = SAVE_READING;
    self->part.number = state->replicas.number;
    checkpoint_store *folder = state->context.config.checkpoints;
    folder->begin(folder, self->checkpoint, self->part.number);
}

static corf_status save_chunk(checkpointer *self, checkpoint_store *folder)
{
    snapshot_chunk chunk;
    corf_status status = snapshot_read(self->snapshot, &chunk);
    if (status == CORF_DONE) {
        folder->finish(folder);
        self->phase = SAVE_WRITING;
        return CORF_OK;
    }
    if (status != CORF_OK || chunk.size == 0)
        return status;
    slice copy = slice_copy(self->state->context.out->pool, chunk.bytes, chunk.size);
    if (copy.owner == NULL)
        return fail_no_memory();
    folder->put(folder, tables_owner(&self->state->tables, chunk.table)->number, copy);
    self->part.bytes += copy.size;
    slice_drop(&copy);
    return CORF_OK;
}

bool checkpointer_tick(checkpointer *self)
{
    if (self->phase != SAVE_READING && self->phase != SAVE_WRITING)
        return false;
    checkpoint_store *folder = self->state->context.config.checkpoints;
    corf_status status = folder->outcome(folder, &self->part);
    bool has_more = status == CORF_OK && self->phase == SAVE_READING && folder->has_room(folder);
    if (has_more)
        status = save_chunk(self, folder);
    if (status != CORF_OK)
        conclude(self, status);
    return has_more;
}

/* The rows that are copied for the snapshot leave memory as it is read. So writers that have caught
 * up with the budget, or with the machine, go on at the pace of the disk. A shrink or a clear
 * always waits, because it would copy all the rows that have yet to be read at once. */
bool checkpointer_holds_write(checkpointer *self, const Wire__Write *write, size_t bytes)
{
    bool holds = self->phase == SAVE_READING && (snapshot_crowds_out(self->snapshot, bytes) ||
                                                 state_check_room(self->state, bytes) != CORF_OK ||
                                                 write->kind == WIRE__WRITE__KIND__SHRINK ||
                                                 write->kind == WIRE__WRITE__KIND__CLEAR);
    if (holds)
        context_report_within(&self->state->context, report_holding_within);
    return holds;
}

typedef struct chunk_loader {
    shard_state *state;
    partition_mask wanted;
} chunk_loader;

static corf_status load_chunk(void *context, uint32_t table_number, const void *chunk, size_t size)
{
    chunk_loader *self = context;
    shard_table *table;
    TRY(tables_find(&self->state->tables, table_number, &table));
    if (table->status == TABLE_DROPPED)
        return CORF_OK;
    TRY(state_check_room(self->state, size));
    return snapshot_load(table->rows, chunk, size, self->wanted);
}

static corf_status load(shard_state *state, uint64_t checkpoint)
{
    TRY(check_has_folder(state));
    chunk_loader loader = {.state = state};
    uint32_t partitions = state->replicas.count;
    for (uint32_t partition = 0; partition < partitions; partition++)
        loader.wanted[partition] = state->replicas.items[partition].phase == REPLICA_COMPLETE;
    checkpoint_store *folder = state->context.config.checkpoints;
    store_set_restoring(state->tables.store, true);
    corf_status status =
        folder->load(folder, checkpoint, partitions, loader.wanted, load_chunk, &loader);
    store_set_restoring(state->tables.store, false);
    TRY(status);
    return snapshot_load_end(state->tables.store, loader.wanted);
}

corf_status checkpointer_load(shard_state *state, uint64_t checkpoint)
{
    corf_status status = load(state, checkpoint);
    if (status == CORF_CORRUPT)
        error_set("%s. To go back to an older checkpoint, " ROLLBACK_ADVICE " the folder",
                  error_text());
    return fail_within(status, "cannot load checkpoint %" PRIu64, checkpoint);
}
