#include "server/replication/replicator.h"

#include "common/base/text.h"

void replicator_init(replicator *self, shard_state *state)
{
    *self = (replicator){.context = &state->context,
                         .replicas = &state->replicas,
                         .successors = {.context = &state->context},
                         .quota = {.replicas = &state->replicas, .successors = &self->successors},
                         .sender = {.state = state, .successors = &self->successors},
                         .acks = {.context = &state->context,
                                  .replicas = &state->replicas,
                                  .sender = &self->sender,
                                  .quota = &self->quota}};
}

void replicator_clear(replicator *self)
{
    snapshot_sender_stop(&self->sender);
    acks_clear(&self->acks);
    successors_clear(&self->successors);
}

void replicator_free(replicator *self)
{
    replicator_clear(self);
    free(self->acks.list.items);
    free(self->quota.partitions);
    free(self->successors.list.items);
}

static const replica_progress *progress_of(const replicator *self, uint32_t partition)
{
    return &self->replicas->items[partition].progress;
}

/* Whether the successor is to be sent an entry of this kind now. */
static bool is_sent(const replica_progress *progress, Wire__LogEntry__Kind kind)
{
    return progress->feed == FEED_LOG ||
           (progress->feed == FEED_SNAPSHOT && is_snapshot_part(kind));
}

static bool go_together(const replica_progress *a, const replica_progress *b)
{
    return a->feed == b->feed && a->successor == b->successor;
}

static corf_status route_run(replicator *self, const packed_entry *entry, segment_run run,
                             const replica_progress *progress)
{
    if (!is_sent(progress, entry->kind) && progress->feed != FEED_SNAPSHOT)
        return CORF_OK;
    packed_entry share = {.kind = entry->kind, .header = entry->header};
    TRY(payload_cut(&entry->payload, run, self->replicas->count, self->context->out->pool,
                    &share.payload));
    share.growth =
        entry->growth * share.payload.key_count / MAX(entry->payload.key_count, (size_t)1);
    if (is_sent(progress, entry->kind))
        successors_send(&self->successors, progress->successor, &share);
    else
        snapshot_sender_hold_back(&self->sender, &share);
    payload_drop(&share.payload);
    return CORF_OK;
}

/* Cuts an entry into runs of partitions that go the same way, and sends or holds back each. If
 * memory is out, the shard breaks. */
static void route(replicator *self, const packed_entry *entry)
{
    const segment *segments = payload_segments(&entry->payload);
    size_t end = entry->payload.segment_count;
    for (segment_run run = {0}; run.first < end; run.first += run.count) {
        const replica_progress *progress = progress_of(self, segments[run.first].partition);
        run.count = 1;
        while (run.first + run.count < end &&
               go_together(progress, progress_of(self, segments[run.first + run.count].partition)))
            run.count++;
        context_break(self->context, route_run(self, entry, run, progress));
    }
}

bool replicator_forwards(const replicator *self, const payload *payload)
{
    EACH_SEGMENT (segment, payload)
        if (progress_of(self, segment->partition)->feed >= FEED_SNAPSHOT)
            return true;
    return false;
}

corf_status replicator_forward(replicator *self, const Wire__LogEntry *entry,
                               const payload *payload, uint64_t growth)
{
    ASSERT(!is_snapshot_part(entry->kind));
    if (!replicator_forwards(self, payload))
        return CORF_OK;
    buffer_pool *pool = self->context->out->pool;
    packed_entry packed = {.kind = entry->kind,
                           .header = wire_pack(pool, &entry->base),
                           .payload = *payload,
                           .growth = growth};
    packed.payload.segments = payload_renumber(payload, self->replicas->log_indexes, pool);
    bool has_memory = packed.header.owner != NULL && packed.payload.segments.owner != NULL;
    if (has_memory)
        route(self, &packed);
    slice_drop(&packed.header);
    slice_drop(&packed.payload.segments);
    return has_memory ? CORF_OK : fail_no_memory();
}

/* How many entries at the front of the queue route() would still give to this successor whole. */
static size_t count_well_routed(const replicator *self, const successor *next)
{
    for (size_t i = 0; i < next->queue.count; i++) {
        const packed_entry *entry = &next->queue.items[i];
        EACH_SEGMENT (segment, &entry->payload) {
            const replica_progress *progress = progress_of(self, segment->partition);
            if (!is_sent(progress, entry->kind) || progress->successor != next->peer)
                return i;
        }
    }
    return next->queue.count;
}

static bool is_in_some_chain(const replicator *self, const successor *next)
{
    EACH (replica, self->replicas)
        if (replica->progress.successor == next->peer)
            return true;
    return false;
}

/* A partition's unconfirmed entries are all in one queue. They stay in order, because a misrouted
 * entry is recalled together with all that are behind it. */
static void reroute(replicator *self)
{
    entry_list recalled = {0};
    EACH (next, &self->successors.list) {
        size_t kept = count_well_routed(self, next);
        context_break(self->context, successors_recall(&self->successors, next, kept, &recalled));
        if (next->id.server != 0 && !is_in_some_chain(self, next))
            successors_remove(&self->successors, next);
    }
    EACH (entry, &recalled)
        route(self, entry);
    entry_list_clear(&recalled);
}

corf_status replicator_take_map(replicator *self, const Wire__Map *map, bool is_reset)
{
    bool must_reroute = is_reset;
    for (uint32_t partition = 0; partition < self->replicas->count; partition++) {
        const Wire__Chain *chain = map->chains[partition];
        const replica_progress *progress = progress_of(self, partition);
        size_t next_place = self->replicas->items[partition].place + 1;
        peer_id peer = 0;
        if (next_place < chain->n_shards)
            TRY(successors_add(&self->successors, map->shards[chain->shards[next_place]], &peer));
        if (peer != progress->successor && progress->feed == FEED_SNAPSHOT)
            snapshot_sender_stop(&self->sender);
        must_reroute |= peer != progress->successor && progress->successor != 0;
        bool is_learner = chain->learning && next_place + 1 == chain->n_shards;
        replicas_set_successor(self->replicas, partition, peer, is_learner,
                               self->context->position);
    }
    snapshot_sender_wake(&self->sender);
    TRY(quota_reset(&self->quota));
    if (must_reroute)
        reroute(self);
    acks_release(&self->acks);
    return CORF_OK;
}

/* This replica is sound, and may be the only one, so the shard does not break. The coordinator
 * takes the learner out of the chain. */
static void give_up_learner(replicator *self, uint32_t partition, const char *reason)
{
    TEXT_COPY(self->install_error, reason);
    replicas_set_feed(self->replicas, partition, FEED_FAILED);
    context_report_within(self->context, 0);
    if (self->sender.partition == partition)
        snapshot_sender_stop(&self->sender);
    reroute(self);
    acks_release(&self->acks);
}

static void confirm(replicator *self, successor *next, const packed_entry *queued)
{
    packed_entry entry = successors_dequeue(&self->successors, next, queued);
    snapshot_sender_confirm(&self->sender, entry.kind);
    replica_set *replicas = self->replicas;
    EACH_SEGMENT (segment, &entry.payload) {
        uint32_t partition = segment->partition;
        ASSERT(progress_of(self, partition)->successor == next->peer);
        replicas_confirm(replicas, segment, entry.kind);
        /* The coordinator is waiting to hear that it may reorder the chain. */
        if (replicas->items[partition].is_frozen && replicas->heads[partition] &&
            replicas_are_in_sync(replicas, partition))
            context_report_within(self->context, 0);
    }
    packed_entry_drop(&entry);
    acks_release(&self->acks);
    successors_flush(&self->successors, next);
}

void replicator_receive(replicator *self, const packet *received, const Wire__Reply *reply)
{
    if (received->peer > self->successors.list.count || context_is_broken(self->context))
        return;
    successor *next = successors_at(&self->successors, received->peer);
    const packed_entry *entry = successors_receive(&self->successors, next, received, reply);
    if (entry == NULL)
        return;
    const Wire__Refusal *refusal = reply->refusal;
    if (refusal != NULL && refusal->status != CORF_RESTARTED && is_snapshot_part(entry->kind))
        give_up_learner(self, payload_segments(&entry->payload)->partition, refusal->text);
    if (refusal != NULL || reply->redirect || reply->nack || reply->pending)
        return;
    if (!is_snapshot_part(entry->kind))
        quota_take_offer(&self->quota, &entry->payload, reply);
    confirm(self, next, entry);
}

nanoseconds replicator_tick(replicator *self)
{
    nanoseconds chunk_at;
    if (snapshot_sender_tick(&self->sender, &chunk_at) != CORF_OK)
        give_up_learner(self, self->sender.partition, error_text());
    nanoseconds probe_at = successors_tick(&self->successors);
    return MIN(chunk_at, probe_at);
}
