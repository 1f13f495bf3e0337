#include "server/replication/snapshot_sender.h"

#include "kvstore/snapshot.h"

enum { IDLE_WINDOW_BYTES = 2 << 20, MOST_BACKLOG_BYTES = 32 << 20 };

/* While communicators are being served, each chunk is followed by a pause of so many times its
 * round trip. That leaves them most of the servers' time and of the network. */
enum { PAUSE_FACTOR = 2 };
static const nanoseconds busy_for = 100 * MILLISECOND;
static const nanoseconds longest_pause = 20 * MILLISECOND;

static const replica_progress *learner_progress(const snapshot_sender *self)
{
    return &self->state->replicas.items[self->partition].progress;
}

void snapshot_sender_wake(snapshot_sender *self)
{
    self->is_wanted = true;
}

void snapshot_sender_stop(snapshot_sender *self)
{
    snapshot_free(self->snapshot);
    entry_list_clear(&self->backlog);
    self->snapshot = NULL;
    self->parts = self->backlog_bytes = self->sent_at = 0;
    self->is_wanted = true;
}

bool snapshot_sender_is_full(const snapshot_sender *self)
{
    return self->backlog_bytes > MOST_BACKLOG_BYTES;
}

void snapshot_sender_yield(snapshot_sender *self)
{
    self->busy_until = self->state->context.now + busy_for;
}

static bool is_busy(const snapshot_sender *self)
{
    return self->state->context.now < self->busy_until && !snapshot_sender_is_full(self);
}

/* Replaces each borrowed slice with a copy, and returns their size, or 0 if memory is out. The
 * entry has to be dropped either way. */
static size_t copy_slices(packed_entry *entry, buffer_pool *pool)
{
    slice *slices[] = {&entry->header, &entry->payload.segments, &entry->payload.keys,
                       &entry->payload.values};
    size_t bytes = 0;
    bool is_whole = true;
    for (size_t i = 0; i < COUNT_OF(slices); i++) {
        *slices[i] = slice_copy(pool, slices[i]->data, slices[i]->size);
        is_whole &= slices[i]->owner != NULL;
        bytes += slices[i]->size;
    }
    return is_whole ? bytes : 0;
}

/* An entry is a sliver of its request's frames, and a reference would keep all of them alive. */
void snapshot_sender_hold_back(snapshot_sender *self, const packed_entry *entry)
{
    ASSERT(self->snapshot != NULL &&
           payload_segments(&entry->payload)->partition == self->partition);
    packed_entry copy = *entry;
    size_t bytes = copy_slices(&copy, self->state->context.out->pool);
    self->backlog_bytes += bytes;
    if (bytes > 0 && list_push(&self->backlog, copy))
        return;
    packed_entry_drop(&copy);
    context_break(&self->state->context, fail_no_memory());
}

/* A chunk is sent at once. Any other part joins the backlog, and is numbered when that is sent.
 * Only a staged push has a fragment. */
static corf_status add_part(snapshot_sender *self, const Wire__LogEntry *part, table_payload rows)
{
    shard_context *context = &self->state->context;
    slice header = wire_pack(context->out->pool, &part->base);
    if (header.owner == NULL)
        return fail_no_memory();
    struct {
        segment segment;
        fragment fragment;
    } frame = {.segment = {self->partition, (uint32_t)(rows.keys.size / sizeof(uint64_t)), 0}};
    if (rows.fragment != NULL)
        frame.fragment = *rows.fragment;
    packed_entry entry = {
        .kind = part->kind,
        .header = header,
        .payload = {.segments = {NULL, &frame, rows.fragment ? sizeof frame : sizeof(segment)},
                    .keys = rows.keys,
                    .values = rows.values,
                    .segment_count = 1,
                    .fragment_count = rows.fragment != NULL,
                    .key_count = frame.segment.count}};
    corf_status status = CORF_OK;
    if (part->kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_CHUNK) {
        frame.segment.sequence = ++self->parts;
        self->sent_at = context->now;
        if (copy_slices(&entry, context->out->pool) > 0)
            successors_send(self->successors, learner_progress(self)->successor, &entry);
        else
            status = fail_no_memory();
        packed_entry_drop(&entry);
    } else {
        snapshot_sender_hold_back(self, &entry);
        status = failure_raise(&context->broken);
    }
    slice_drop(&header);
    return status;
}

/* The push's keys and values in the partition that is being sent. */
static table_payload share_of(const snapshot_sender *self, const staged_push *push)
{
    table_payload share = {.keys = push->keys, .values = push->values};
    payload_narrow(&share.keys, &share.values, self->partition, self->partition + 1,
                   self->state->replicas.count);
    return share;
}

static corf_status add_staged_pushes(snapshot_sender *self, const writer *writer)
{
    EACH (push, &writer->staged) {
        table_payload share = share_of(self, push);
        if (share.keys.size == 0)
            continue;
        share.fragment = &(fragment){.table = push->table->number,
                                     .count = (uint32_t)(share.keys.size / sizeof(uint64_t)),
                                     .size = (uint32_t)share.values.size,
                                     .serial = push->serial,
                                     .lr = push->lr};
        Wire__Write write = WIRE__WRITE__INIT;
        write.kind = push->kind;
        write.contribution = push->contribution;
        Wire__LogEntry part = WIRE__LOG_ENTRY__INIT;
        part.kind = WIRE__LOG_ENTRY__KIND__SNAPSHOT_STAGED;
        part.writer = writer->incarnation;
        part.write = &write;
        TRY(add_part(self, &part, share));
    }
    return CORF_OK;
}

static size_t count_staged(const snapshot_sender *self)
{
    size_t count = 0;
    EACH (writer, &self->state->writers.list)
        EACH (push, &writer->staged)
            count += share_of(self, push).keys.size > 0;
    return count;
}

/* Adds all that the partition has at this moment beside its rows. */
static corf_status add_writers(snapshot_sender *self, arena *memory)
{
    const writer_set *writers = &self->state->writers;
    Wire__LogEntry end = WIRE__LOG_ENTRY__INIT;
    end.kind = WIRE__LOG_ENTRY__KIND__SNAPSHOT_END;
    end.operand = self->state->replicas.log_indexes[self->partition];
    end.committed = self->state->replicas.items[self->partition].committed;
    end.writers = arena_allocate(memory, writers->list.count * sizeof(Wire__WriterState *));
    if (end.writers == NULL)
        return fail_no_memory();
    EACH (writer, &writers->list) {
        TRY(add_staged_pushes(self, writer));
        end.writers[end.n_writers] = writer_describe(writer, self->partition, memory);
        if (end.writers[end.n_writers++] == NULL)
            return fail_no_memory();
    }
    ASSERT_RULE(11, self->backlog.count == count_staged(self));
    return add_part(self, &end, (table_payload){0});
}

static corf_status begin(snapshot_sender *self, uint32_t partition)
{
    partition_mask mask = {0};
    mask[partition] = true;
    self->partition = partition;
    TRY(snapshot_take(self->state->tables.store, &(snapshot_request){.partitions = mask},
                      &self->snapshot));
    replicas_set_feed(&self->state->replicas, partition, FEED_SNAPSHOT);
    arena memory;
    arena_init(&memory);
    corf_status status = add_writers(self, &memory);
    arena_free(&memory);
    return status;
}

static corf_status begin_next(snapshot_sender *self)
{
    const replica_set *replicas = &self->state->replicas;
    self->is_wanted = false;
    for (uint32_t partition = 0; partition < replicas->count; partition++) {
        const replica *replica = &replicas->items[partition];
        if (replica->progress.feed != FEED_WAITING)
            continue;
        self->is_wanted = true;
        /* The learner has kept only the commits since it joined the chain, so the snapshot must
         * include all earlier ones. */
        const logged_commit *lacking = state_commit_after(self->state, replica->committed);
        if (lacking == NULL || lacking->position >= replica->progress.since)
            return begin(self, partition);
    }
    return CORF_OK;
}

/* From here on, no write is acknowledged before the learner has it (rule 12). */
static void finish(snapshot_sender *self)
{
    replicas_set_feed(&self->state->replicas, self->partition, FEED_LOG);
    EACH (entry, &self->backlog) {
        if (is_snapshot_part(entry->kind))
            ((segment *)entry->payload.segments.data)->sequence = ++self->parts;
        successors_send(self->successors, learner_progress(self)->successor, entry);
    }
    snapshot_sender_stop(self);
}

static corf_status send_chunk(snapshot_sender *self)
{
    snapshot_chunk chunk;
    TRY(snapshot_read(self->snapshot, &chunk));
    if (chunk.size == 0)
        return CORF_OK;
    Wire__LogEntry part = WIRE__LOG_ENTRY__INIT;
    part.kind = WIRE__LOG_ENTRY__KIND__SNAPSHOT_CHUNK;
    part.table = tables_owner(&self->state->tables, chunk.table)->number;
    return add_part(self, &part, (table_payload){.values = {NULL, chunk.bytes, chunk.size}});
}

corf_status snapshot_sender_tick(snapshot_sender *self, nanoseconds *due)
{
    const shard_context *context = &self->state->context;
    *due = NEVER;
    if (self->snapshot == NULL && self->is_wanted)
        TRY(begin_next(self));
    if (self->snapshot == NULL || context_is_broken(context))
        return CORF_OK;
    ASSERT(learner_progress(self)->feed == FEED_SNAPSHOT);
    const successor *learner = successors_at(self->successors, learner_progress(self)->successor);
    if (learner->snapshot_bytes > (is_busy(self) ? 0 : IDLE_WINDOW_BYTES))
        return CORF_OK;
    *due = MAX(context->now, self->resume_at);
    corf_status status = *due == context->now ? send_chunk(self) : CORF_OK;
    if (status != CORF_DONE)
        return status;
    finish(self);
    return CORF_OK;
}

void snapshot_sender_confirm(snapshot_sender *self, Wire__LogEntry__Kind kind)
{
    shard_context *context = &self->state->context;
    if (kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_CHUNK && is_busy(self) && self->sent_at != 0)
        self->resume_at =
            context->now + MIN(PAUSE_FACTOR * (context->now - self->sent_at), longest_pause);
    if (kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_END && self->snapshot == NULL)
        context_report_within(context, longest_pause);
}
