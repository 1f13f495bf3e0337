#include "server/serve/writes.h"

#include "common/numeric/halves.h"
#include "common/numeric/rows.h"
#include "server/apply/write.h"
#include "server/serve/reads.h"

/* A run of new segments, while the head decides on its fragments. */
typedef struct decision {
    shard_log *log;
    const shard_request *request;
    Wire__LogEntry entry;
    payload run;
    write_mode mode;
    /* The other replicas cannot reject, so the head keeps within their quota too. */
    uint64_t allowance, growth;
} decision;

/* Counts the write if it is a push outside SYNC. Returns what its gradients are divided by. */
static float count_push(shard_tables *tables, const Wire__Write *write, const fragment *part)
{
    if (write->kind != WIRE__WRITE__KIND__PUSH || write->contribution != 0)
        return 1;
    shard_table *table = tables_at(tables, part->table);
    uint64_t staleness =
        tables_count_push(tables, table, part->pulled_clock, !(part->flags & FRAGMENT_CONTINUES));
    return table->spec.options.optimizer.scale_stale ? (float)staleness : 1;
}

/* Applies a fragment, or fails with the reason to reject it. */
static corf_status try_to_apply(decision *self, const table_payload *part, fragment *outcome)
{
    shard_state *state = self->log->state;
    const shard_table *table = tables_at(&state->tables, outcome->table);
    if (table->status == TABLE_SEALED)
        return fail(CORF_CONFLICT, "another member is changing its optimizer");
    TRY(table_check_exists(table));
    size_t count = part->values.size / sizeof(float);
    if (floats_find_large(part->values.data, count) == count)
        outcome->flags |= FRAGMENT_SMALL;
    else if (floats_find_nonfinite(part->values.data, count) < count)
        return fail(CORF_INVALID, "it holds a NaN or an infinity");
    /* A write that removes rows has no values. It is the way out of a shortage, so it may pass. */
    if (count > 0)
        TRY(state_check_room(state, part->keys.size + part->values.size));

    uint64_t allowance = self->allowance - (self->allowance != UINT64_MAX ? self->growth : 0);
    store_allow(state->tables.store, allowance);
    corf_status status =
        write_apply(state, self->request->writer, self->entry.write, &self->run, part, self->mode);
    uint64_t left = store_allow(state->tables.store, UINT64_MAX);
    self->growth += status == CORF_OK ? allowance - left : 0;
    return status;
}

/* Adds a rejection to the log entry, for the reason in this thread's error message. */
static corf_status add_rejection(decision *self, uint64_t serial, corf_status status)
{
    arena *memory = self->request->memory;
    Wire__LogEntry *entry = &self->entry;
    if (entry->rejections == NULL)
        entry->rejections =
            arena_allocate(memory, self->run.fragment_count * sizeof(Wire__RejectedWrite *));
    Wire__RejectedWrite *rejection = arena_allocate(memory, sizeof *rejection);
    Wire__Refusal *reason = wire_keep_refusal(memory, status);
    if (entry->rejections == NULL || rejection == NULL || reason == NULL)
        return fail_no_memory();
    wire__rejected_write__init(rejection);
    rejection->serial = serial;
    rejection->reason = reason;
    entry->rejections[entry->n_rejections++] = rejection;
    return CORF_OK;
}

/* Accepts or rejects a fragment, and records that in the fragment itself. */
static corf_status decide_fragment(decision *self, table_payload part)
{
    shard_state *state = self->log->state;
    writer *writer = self->request->writer;
    /* The store takes one write at a time, so only the last optimizer can wait for the reply. */
    if (state->tables.is_writing || self->mode == WRITE_MODE_FAIL_STOP)
        write_run_optimizer(state, writer);
    fragment *outcome = (fragment *)part.fragment;
    outcome->flags &= FRAGMENT_CONTINUES;
    outcome->step = MAX(outcome->step, state->tables.least_step);
    outcome->divisor = count_push(&state->tables, self->entry.write, outcome);
    part.lookup = key_cache_find_lookup(&state->writers.keys, writer->incarnation, outcome);
    corf_status status = try_to_apply(self, &part, outcome);
    if (status == CORF_OK)
        return CORF_OK;
    outcome->flags |= FRAGMENT_REJECTED;
    const char *name = tables_at(&state->tables, outcome->table)->spec.name;
    return add_rejection(self, outcome->serial,
                         fail_within(status, "a write to table '%s' was refused", name));
}

/* Decides on each fragment, and appends the outcome to the partitions' logs as one entry. */
static corf_status decide(decision *self)
{
    shard_log *log = self->log;
    /* A disk can fail in the middle of a write, and a rejection would then leave this replica
     * unlike the others. Where there are others, the shard breaks instead, and the next takes over.
     */
    bool fails_stop =
        log->state->context.config.store.tier && replicator_forwards(log->replicator, &self->run);
    self->mode = fails_stop ? WRITE_MODE_FAIL_STOP : WRITE_MODE_DEFERRED;
    self->allowance = quota_allowance(&log->replicator->quota, &self->run);
    EACH_FRAGMENT (part, &self->run)
        TRY(decide_fragment(self, part));
    TRY(writers_count_write(&log->state->writers, self->request->writer, &self->entry, &self->run));
    shard_log_append(log, &self->entry, &self->run, self->growth);
    return CORF_OK;
}

static corf_status decide_run(shard_log *log, const shard_request *request, segment_run run)
{
    shard_state *state = log->state;
    /* The log has the write without what concerns only its sender and this shard. */
    Wire__Write write = *request->write;
    write.rpc = NULL;
    write.answer = false;
    write.type = CORF_FLOAT32;
    decision self = {.log = log, .request = request, .entry = WIRE__LOG_ENTRY__INIT};
    self.entry.writer = request->writer->incarnation;
    self.entry.write = &write;
    TRY(payload_cut(&request->payload, run, state->replicas.count, state->context.out->pool,
                    &self.run));
    corf_status status = decide(&self);
    /* After a failover, repeats may lie between new segments. Such a run's values end here. */
    if (run.count < request->payload.segment_count)
        write_run_optimizer(state, request->writer);
    payload_drop(&self.run);
    return status;
}

/* Rows expire also in the partitions that the write does not touch. */
static corf_status advance(shard_log *log, shard_table *table, uint64_t step)
{
    if (!table_advance(table, step))
        return CORF_OK;
    const replica_set *replicas = &log->state->replicas;
    partition_mask mask = {0};
    for (uint32_t partition = 0; partition < replicas->count; partition++)
        mask[partition] = replicas->heads[partition] && !replicas->items[partition].is_frozen;
    return shard_log_propose(log, WIRE__LOG_ENTRY__KIND__ADVANCE, table->number, step, mask);
}

static corf_status decide_new_segments(shard_log *log, const shard_request *request)
{
    shard_tables *tables = &log->state->tables;
    const payload *payload = &request->payload;
    for (segment_run run = {0}; payload_next_new(payload, request->writer->sequences, &run);)
        TRY(decide_run(log, request, run));
    ASSERT_RULE(6, !payload_is_ahead(payload, request->writer->sequences, 0));
    if (request->write->contribution == 0)
        EACH_FRAGMENT (part, payload)
            TRY(advance(log, tables_at(tables, part.fragment->table),
                        MAX(part.fragment->step, tables->least_step)));
    return CORF_OK;
}

/* A repeat is told of the same rejections as the original. */
static corf_status list_rejections(shard_request *request)
{
    const payload *payload = &request->payload;
    Wire__Reply *reply = &request->reply;
    if (request->writer->rejections.count == 0)
        return CORF_OK;
    reply->rejections =
        arena_allocate(request->memory, payload->fragment_count * sizeof(Wire__RejectedWrite *));
    if (reply->rejections == NULL)
        return fail_no_memory();
    EACH_FRAGMENT (part, payload) {
        Wire__RejectedWrite *rejection =
            writer_find_rejection(request->writer, part.fragment->serial, payload);
        if (rejection != NULL)
            reply->rejections[reply->n_rejections++] = rejection;
    }
    return CORF_OK;
}

/* Halves go no further than this. What is staged, applied and replicated is float32. */
static corf_status unpack_halves(shard_request *request, buffer_pool *pool)
{
    uint32_t type = request->write->type;
    payload *payload = &request->payload;
    slice halves = payload->values;
    if (!is_wire_type(type) || halves.size % sizeof(uint16_t) != 0)
        return malformed("%zu bytes of values of type %u", halves.size, type);
    size_t count = halves.size / sizeof(uint16_t);
    request->floats = slice_new(pool, count * sizeof(float));
    if (request->floats.owner == NULL)
        return fail_no_memory();
    halves_unpack((float *)request->floats.data, halves.data, count, (corf_type)type);
    payload->values = request->floats;
    for (size_t i = 0; i < payload->fragment_count; i++)
        ((fragment *)payload_fragments(payload))[i].size *= sizeof(float) / sizeof(uint16_t);
    return CORF_OK;
}

/* Makes the payload what the log will have, with fragments that the head may change. */
static corf_status prepare_payload(shard_request *request, buffer_pool *pool)
{
    payload *payload = &request->payload;
    request->decisions = slice_copy(pool, payload->segments.data, payload->segments.size);
    if (request->decisions.owner == NULL)
        return fail_no_memory();
    payload->segments = request->decisions;
    return request->write->type != CORF_FLOAT32 ? unpack_halves(request, pool) : CORF_OK;
}

corf_status writes_execute(shard_log *log, shard_request *request)
{
    shard_state *state = log->state;
    const Wire__Write *write = request->write;
    const payload *payload = &request->payload;
    ASSERT_RULE(7, request->writer->incarnation == request->envelope->from &&
                       request->writer->retired_at == 0);
    ASSERT_RULE(10, replicas_lead(&state->replicas, payload) &&
                        !replicas_are_frozen(&state->replicas, payload) &&
                        state_next_commit(state) == NULL);
    ASSERT_RULE(25, write->contribution != 0 || request->wait.until <= state->context.now);
    TRY(prepare_payload(request, state->context.out->pool));
    TRY(write_check(write, &state->tables, payload));
    request->reply.nack = payload_is_ahead(payload, request->writer->sequences, 1);
    if (request->reply.nack)
        return CORF_OK;

    context_break(&state->context, decide_new_segments(log, request));
    context_break(&state->context, list_rejections(request));
    /* The write stands without its answer. The next pull will meet whatever was in the way. */
    if (write->answer && reads_answer_blocks(state, request, (corf_type)write->type) != CORF_OK)
        packet_drop(&request->answer);
    request->needs_chain = true;
    return CORF_OK;
}
