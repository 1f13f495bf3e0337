#include "server/state/state.h"

#include "common/base/hash.h"

void state_init(shard_state *self, const shard_config *config, outbox *out)
{
    *self =
        (shard_state){.context = {.config = *config, .out = out},
                      .tables = {.context = &self->context},
                      .writers = {.tables = &self->tables, .keys = {.context = &self->context}}};
}

corf_status state_begin(shard_state *self, const Wire__Begin *record)
{
    /* A shard that has begun already takes the step too, because readers compare the shards'. */
    self->step = record->step;
    if (self->tables.store != NULL)
        return CORF_OK;
    if (record->partitions == 0 || record->partitions > CORF_MAX_PARTITIONS)
        return fail(CORF_CORRUPT, "a job cannot have %u partitions", record->partitions);
    TRY(state_reset(self, record->partitions, record->step));
    /* A new shard has missed the scans and checkpoints so far. */
    tables_raise_least_step(&self->tables, record->step);
    return CORF_OK;
}

void state_take_step(shard_state *self, uint64_t step)
{
    ASSERT_RULE(5, state_next_commit(self) == NULL);
    self->step = step;
    tables_forget_versions(&self->tables);
    tables_open_step(&self->tables, step);
}

static void drop_commits(shard_state *self, uint64_t position)
{
    size_t count = 0;
    while (count < self->commits.count && self->commits.items[count].position <= position)
        slice_drop(&self->commits.items[count++].packed);
    list_remove(&self->commits, 0, count);
}

corf_status state_reset(shard_state *self, uint32_t partitions, uint64_t step)
{
    TRY(writers_forget(&self->writers, NULL));
    writers_purge(&self->writers, UINT64_MAX);
    drop_commits(self, UINT64_MAX);
    slice_drop(&self->queue_commit);
    self->step = step;
    TRY(replicas_reset(&self->replicas, partitions));
    return tables_reset(&self->tables, partitions);
}

void state_free(shard_state *self)
{
    writers_free(&self->writers);
    drop_commits(self, UINT64_MAX);
    free(self->commits.items);
    slice_drop(&self->queue_commit);
    replicas_free(&self->replicas);
    tables_free(&self->tables);
}

corf_status state_add_commit(shard_state *self, const Wire__Commit *commit)
{
    ASSERT(state_commit_after(self, self->context.position - 1) == NULL);
    logged_commit copy = {self->context.position,
                          wire_pack(self->context.out->pool, &commit->base)};
    if (copy.packed.owner == NULL || !list_push(&self->commits, copy)) {
        slice_drop(&copy.packed);
        return fail_no_memory();
    }
    self->step = commit->step + 1;
    if (commit->queue != NULL) {
        slice_drop(&self->queue_commit);
        self->queue_commit = slice_hold(copy.packed);
    }
    return CORF_OK;
}

const logged_commit *state_commit_after(const shard_state *self, uint64_t position)
{
    size_t place;
    list_search(&self->commits, place, commit, commit->position <= position);
    return place < self->commits.count ? &self->commits.items[place] : NULL;
}

void state_purge_writers(shard_state *self)
{
    const logged_commit *oldest = state_commit_after(self, 0);
    writers_purge(&self->writers, oldest != NULL ? oldest->position : UINT64_MAX);
}

void state_trim_commits(shard_state *self)
{
    drop_commits(self, replicas_least_committed(&self->replicas, false));
    state_purge_writers(self);
}

const logged_commit *state_next_commit(const shard_state *self)
{
    return state_commit_after(self, replicas_least_committed(&self->replicas, true));
}

static corf_status ask_machine(const shard_state *self, size_t bytes)
{
    const shard_config *config = &self->context.config;
    return config->check_room(config->store.context, bytes, store_reserved(self->tables.store),
                              self->context.now);
}

corf_status state_check_room(shard_state *self, size_t bytes)
{
    const shard_config *config = &self->context.config;
    corf_status status = config->check_room != NULL ? ask_machine(self, bytes) : CORF_OK;
    /* A store without a budget reserves a row for every staged key, which may be far too much. */
    if (status != CORF_OK && config->store.budget == 0 && writers_recount(&self->writers))
        return ask_machine(self, bytes);
    return status;
}

void state_note_overflow(shard_state *self, writer *writer, store_overflow overflow)
{
    if (overflow.table != NULL &&
        self->replicas.heads[partition_of_key(overflow.key, self->replicas.count)])
        writer_note_overflow(writer, tables_owner(&self->tables, overflow.table), overflow.key);
}
