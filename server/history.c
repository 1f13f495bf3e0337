#include "server/history.h"

#include "server/state.h"

void history_free(history *past)
{
    slice_drop(&past->queue);
    memset(past, 0, sizeof *past);
}

void history_forget(shard *self)
{
    if (self->config.history != NULL)
        history_free(self->config.history);
}

void history_note_copy(shard *self, uint32_t partition, bool learns)
{
    if (self->config.history != NULL)
        self->config.history->learns[partition] = learns;
}

corf_status history_note_commit(shard *self, const Wire__Commit *commit)
{
    history *past = self->config.history;
    if (past == NULL || commit->queue == NULL)
        return CORF_OK;
    slice packed = wire_pack(self->out->pool, &commit->queue->base);
    if (packed.owner == NULL)
        return fail_no_memory();
    slice_drop(&past->queue);
    past->queue = packed;
    past->queue_step = commit->step + 1;
    return CORF_OK;
}

void history_note_change(shard *self, uint32_t table, uint64_t position)
{
    history *past = self->config.history;
    if (past != NULL && table < CORF_MAX_TABLES)
        past->changed_at[table] = MAX(past->changed_at[table], position);
}
