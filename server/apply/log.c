#include "server/apply/log.h"

#include <math.h>

#include "kvstore/snapshot.h"
#include "server/apply/write.h"

/* The head applies its writes itself, as it decides on them (serve/writes.c). */
static corf_status apply_decided_write(shard_state *state, const Wire__LogEntry *entry,
                                       const payload *payload)
{
    writer *writer = writers_find(&state->writers, entry->writer);
    if (writer != NULL)
        TRY(writers_count_write(&state->writers, writer, entry, payload));
    EACH_FRAGMENT (part, payload)
        if (!(part.fragment->flags & FRAGMENT_REJECTED))
            TRY(write_apply(state, writer, entry->write, payload, &part, WRITE_MODE_DECIDED));
    return CORF_OK;
}

static corf_status advance(const shard_table *table, uint64_t step, const payload *payload)
{
    partition_mask mask = {0};
    if (table->status == TABLE_DROPPED)
        return CORF_OK;
    return store_advance(table->rows, payload_mark(payload, mask), step);
}

static corf_status apply(shard_log *self, const Wire__LogEntry *entry, const payload *payload)
{
    shard_state *state = self->state;
    switch (entry->kind) {
    case WIRE__LOG_ENTRY__KIND__WRITE:
        return apply_decided_write(state, entry, payload);
    case WIRE__LOG_ENTRY__KIND__COMMIT:
        return commit_apply(state, entry->operand, payload, &self->addends);
    case WIRE__LOG_ENTRY__KIND__ADVANCE:
        return advance(tables_at(&state->tables, entry->table), entry->operand, payload);
    default:
        ASSERT(entry->kind == WIRE__LOG_ENTRY__KIND__SCRUB);
        scrub_add(self->scrubber, &state->tables, entry->operand, payload);
        return CORF_OK;
    }
}

void shard_log_append(shard_log *self, const Wire__LogEntry *entry, const payload *payload,
                      uint64_t growth)
{
    shard_state *state = self->state;
    if (entry->kind == WIRE__LOG_ENTRY__KIND__WRITE && entry->write->contribution == 0)
        EACH_FRAGMENT (part, payload)
            if (!(part.fragment->flags & FRAGMENT_REJECTED))
                tables_note_change(&state->tables, tables_at(&state->tables, part.fragment->table),
                                   state->context.position + 1);
    replicas_count_entry(&state->replicas, payload);
    context_break(&state->context, replicator_forward(self->replicator, entry, payload, growth));
}

static corf_status apply_and_append(shard_log *self, const Wire__LogEntry *entry,
                                    const payload *payload)
{
    TRY(apply(self, entry, payload));
    shard_log_append(self, entry, payload, 0);
    return CORF_OK;
}

corf_status shard_log_propose(shard_log *self, Wire__LogEntry__Kind kind, uint32_t table,
                              uint64_t operand, const bool *mask)
{
    const replica_set *replicas = &self->state->replicas;
    buffer *memory = buffer_take(self->state->context.out->pool, replicas->count * sizeof(segment));
    if (memory == NULL)
        return fail_no_memory();
    size_t count = 0;
    for (uint32_t partition = 0; partition < replicas->count; partition++)
        if (mask[partition])
            ((segment *)memory->data)[count++] = (segment){.partition = partition};
    payload payload = {.segments = {memory, memory->data, count * sizeof(segment)},
                       .segment_count = count};
    ASSERT(replicas_lead(replicas, &payload));
    Wire__LogEntry entry = WIRE__LOG_ENTRY__INIT;
    entry.kind = kind;
    entry.table = table;
    entry.operand = operand;
    corf_status status = count > 0 ? apply_and_append(self, &entry, &payload) : CORF_OK;
    buffer_drop(memory);
    return status;
}

corf_status shard_log_propose_commits(shard_log *self)
{
    shard_state *state = self->state;
    const replica_set *replicas = &state->replicas;
    for (const logged_commit *commit; (commit = state_next_commit(state)) != NULL;) {
        partition_mask mask = {0};
        for (uint32_t partition = 0; partition < replicas->count; partition++)
            mask[partition] = replicas->heads[partition] &&
                              replicas->items[partition].committed < commit->position;
        TRY(shard_log_propose(self, WIRE__LOG_ENTRY__KIND__COMMIT, 0, commit->position, mask));
    }
    tables_open_step(&state->tables, state->step);
    state_trim_commits(state);
    return CORF_OK;
}

static corf_status check(const shard_tables *tables, const Wire__LogEntry *entry,
                         const payload *payload)
{
    Wire__LogEntry__Kind kind = entry->kind;
    if ((unsigned)kind > WIRE__LOG_ENTRY__KIND__SNAPSHOT_END ||
        (is_snapshot_part(kind) && payload->segment_count != 1))
        return malformed("there is no such log entry of kind %d", kind);
    if (kind == WIRE__LOG_ENTRY__KIND__WRITE)
        EACH_FRAGMENT (part, payload)
            if (!(part.fragment->divisor > 0 && isfinite(part.fragment->divisor)))
                return malformed("a write has the divisor %g", part.fragment->divisor);
    if (kind == WIRE__LOG_ENTRY__KIND__WRITE || kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_STAGED)
        return write_check(entry->write, tables, payload);
    if (payload->fragment_count > 0)
        return malformed("a log entry of kind %d has keys", kind);
    shard_table *table;
    bool has_table =
        kind == WIRE__LOG_ENTRY__KIND__ADVANCE || kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_CHUNK;
    return has_table ? tables_find(tables, entry->table, &table) : CORF_OK;
}

static corf_status install_staged(shard_state *state, const Wire__LogEntry *entry,
                                  const payload *payload)
{
    writer *writer = writers_find(&state->writers, entry->writer);
    EACH_FRAGMENT (part, payload)
        if (writer != NULL && part.fragment->count > 0 &&
            tables_at(&state->tables, part.fragment->table)->status != TABLE_DROPPED)
            TRY(writers_stage(&state->writers, writer, entry->write, &part, 0));
    return CORF_OK;
}

static corf_status install(shard_state *state, const Wire__LogEntry *part, const payload *payload)
{
    corf_status purged = CORF_OK;
    while (purged == CORF_OK)
        purged = replicas_purge(&state->replicas, state->tables.store,
                                payload_segments(payload)->partition);
    if (purged != CORF_DONE)
        return purged;
    partition_mask mask = {0};
    payload_mark(payload, mask);
    if (part->kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_END) {
        for (size_t i = 0; i < part->n_writers; i++)
            TRY(writers_restore(&state->writers, part->writers[i], payload));
        return snapshot_load_end(state->tables.store, mask);
    }
    if (part->kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_STAGED)
        return install_staged(state, part, payload);
    shard_table *table = tables_at(&state->tables, part->table);
    if (table->status == TABLE_DROPPED)
        return CORF_OK;
    TRY(state_check_room(state, payload->values.size));
    tables_note_change(&state->tables, table, state->context.position + 1);
    return snapshot_load(table->rows, payload->values.data, payload->values.size, mask);
}

/* A learner that has no room fails, and is then given up. The shard's other replicas are none the
 * worse. */
static corf_status accept_snapshot_part(shard_state *state, const Wire__LogEntry *part,
                                        const payload *payload, Wire__Reply *reply)
{
    const segment *segment = payload_segments(payload);
    const replica *learner = &state->replicas.items[segment->partition];
    if (learner->phase != REPLICA_INSTALLING || segment->sequence <= learner->snapshot_parts)
        return CORF_OK;
    reply->nack = segment->sequence > learner->snapshot_parts + 1;
    if (reply->nack)
        return CORF_OK;
    TRY(fail_within(install(state, part, payload), "cannot take a copy of partition %u",
                    segment->partition));
    replicas_count_snapshot_part(&state->replicas, segment->partition, part);
    return CORF_OK;
}

static corf_status accept_run(shard_log *self, const Wire__LogEntry *entry, const payload *whole,
                              segment_run run)
{
    payload share;
    TRY(payload_cut(whole, run, self->state->replicas.count, self->state->context.out->pool,
                    &share));
    corf_status status = apply_and_append(self, entry, &share);
    payload_drop(&share);
    return status;
}

corf_status shard_log_accept(shard_log *self, const Wire__LogEntry *entry, const payload *payload,
                             Wire__Reply *reply)
{
    TRY(check(&self->state->tables, entry, payload));
    if (is_snapshot_part(entry->kind))
        return accept_snapshot_part(self->state, entry, payload, reply);
    const replica_set *replicas = &self->state->replicas;
    reply->nack = payload_is_ahead(payload, replicas->log_indexes, 1);
    EACH_SEGMENT (segment, payload)
        reply->nack |= replicas->items[segment->partition].phase != REPLICA_COMPLETE;
    if (reply->nack)
        return CORF_OK;
    corf_status status = CORF_OK;
    for (segment_run run = {0};
         status == CORF_OK && payload_next_new(payload, replicas->log_indexes, &run);)
        status = accept_run(self, entry, payload, run);
    context_break(&self->state->context, status);
    ASSERT(status != CORF_OK || !payload_is_ahead(payload, replicas->log_indexes, 0));
    return CORF_OK;
}
