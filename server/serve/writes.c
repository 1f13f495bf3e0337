#include "server/serve/writes.h"

#include "common/numeric/halves.h"
#include "common/numeric/rows.h"
#include "server/apply/write.h"
#include "server/serve/reads.h"

/* Counts the write if it is a push outside SYNC. Returns what its gradients are divided by. */
static float count_push(shard_tables *tables, const shard_request *request)
{
    const Wire__Write *write = request->write;
    if (write->kind != WIRE__WRITE__KIND__PUSH || write->contribution != 0)
        return 1;
    uint64_t staleness = tables_count_push(tables, request->table, write->pulled_clock,
                                           writer_count_push(request->writer, write->serial));
    return request->table->spec.options.optimizer.scale_stale ? (float)staleness : 1;
}

/* Applies the write, or fails with the reason to reject it. The other replicas cannot reject, so
 * the head keeps within their quota too. `*growth` is how much of that the write has used. */
static corf_status try_to_apply(shard_log *log, const shard_request *request, Wire__LogEntry *entry,
                                const payload *run, uint64_t *growth)
{
    shard_state *state = log->state;
    if (request->table->status == TABLE_SEALED)
        return fail(CORF_CONFLICT, "another member is changing its optimizer");
    TRY(table_check_exists(request->table));
    size_t count = run->values.size / sizeof(float);
    entry->is_small = floats_find_large(run->values.data, count) == count;
    if (!entry->is_small && floats_find_nonfinite(run->values.data, count) < count)
        return fail(CORF_INVALID, "it holds a NaN or an infinity");
    /* A write that removes rows has no values. It is the way out of a shortage, so it may pass. */
    if (count > 0)
        TRY(state_check_room(state, run->keys.size + run->values.size));

    /* A disk can fail in the middle of a write, and a rejection would then leave this replica
     * unlike the others. Where there are others, the shard breaks instead, and the next takes over.
     */
    bool fails_stop = state->context.config.store.tier && replicator_forwards(log->replicator, run);
    uint64_t allowance = quota_allowance(&log->replicator->quota, run);
    store_allow(state->tables.store, allowance);
    corf_status status = write_apply(state, request->writer, entry, run,
                                     fails_stop ? WRITE_MODE_FAIL_STOP : WRITE_MODE_DEFERRED);
    uint64_t left = store_allow(state->tables.store, UINT64_MAX);
    *growth = status == CORF_OK ? allowance - left : 0;
    return status;
}

/* Accepts or rejects a run of new segments, and appends the outcome to their partitions' logs. */
static corf_status decide(shard_log *log, const shard_request *request, Wire__Write *write,
                          const payload *run)
{
    Wire__LogEntry entry = WIRE__LOG_ENTRY__INIT;
    entry.table = request->table->number;
    entry.writer = request->writer->incarnation;
    entry.write = write;
    entry.divisor = count_push(&log->state->tables, request);
    uint64_t growth = 0;
    corf_status status = try_to_apply(log, request, &entry, run, &growth);
    Wire__Refusal reason;
    if (status != CORF_OK) {
        reason = wire_refusal(
            fail_within(status, "a write to table '%s' was refused", request->table->spec.name));
        entry.rejection = &reason;
    }
    TRY(writers_count_write(&log->state->writers, request->writer, &entry, run));
    shard_log_append(log, &entry, run, growth);
    return CORF_OK;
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
    /* The log has the write without what concerns only its sender and this shard. */
    Wire__Write write = *request->write;
    write.rpc = NULL;
    write.answer = false;
    write.cached_read = write.cache_slot = 0;
    write.type = CORF_FLOAT32;
    write.step = MAX(write.step, log->state->tables.least_step);
    payload rest = request->payload;
    payload run;
    for (size_t i = 0; payload_take_new(&rest, request->writer->sequences, &run); i++) {
        /* After a failover, repeats may lie between new segments. The store takes one write at a
         * time, so only the last run's optimizer can wait for the acknowledgement. */
        if (i > 0)
            write_run_optimizer(log->state, request->writer);
        TRY(decide(log, request, &write, &run));
    }
    ASSERT_RULE(6, !payload_is_ahead(&request->payload, request->writer->sequences, 0));
    return write.contribution == 0 ? advance(log, request->table, write.step) : CORF_OK;
}

/* Halves go no further than this. What is staged, applied and replicated is float32. */
static corf_status unpack_halves(shard_request *request, buffer_pool *pool)
{
    uint32_t type = request->write->type;
    slice halves = request->payload.values;
    if (!is_wire_type(type) || halves.size % sizeof(uint16_t) != 0)
        return malformed("%zu bytes of values of type %u", halves.size, type);
    size_t count = halves.size / sizeof(uint16_t);
    request->payload.values = request->floats = slice_new(pool, count * sizeof(float));
    if (request->floats.owner == NULL)
        return fail_no_memory();
    halves_unpack((float *)request->floats.data, halves.data, count, (corf_type)type);
    return CORF_OK;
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
    if (write->type != CORF_FLOAT32)
        TRY(unpack_halves(request, state->context.out->pool));
    TRY(write_check(write, request->table, payload));
    request->reply.nack = payload_is_ahead(payload, request->writer->sequences, 1);
    if (request->reply.nack)
        return CORF_OK;

    context_break(&state->context, decide_new_segments(log, request));
    request->reply.rejection = writer_find_rejection(request->writer, write->serial, payload);
    /* The write stands without its answer. The next pull will meet whatever was in the way. */
    if (write->answer && request->table->spec.dense &&
        reads_answer_blocks(state, request, NULL, (corf_type)write->type) != CORF_OK)
        packet_drop(&request->answer);
    request->needs_chain = true;
    return CORF_OK;
}
