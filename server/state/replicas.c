#include "server/state/replicas.h"

#include "common/base/hash.h"

corf_status replicas_reset(replica_set *self, uint32_t partitions)
{
    ASSERT(self->count == 0 || self->count == partitions);
    replicas_free(self);
    *self = (replica_set){.items = calloc(partitions, sizeof *self->items),
                          .log_indexes = calloc(partitions, sizeof *self->log_indexes),
                          .heads = calloc(partitions, sizeof *self->heads),
                          .held = calloc(partitions, sizeof *self->held)};
    if (self->items == NULL || self->log_indexes == NULL || self->heads == NULL ||
        self->held == NULL)
        return fail_no_memory();
    self->count = partitions;
    return CORF_OK;
}

void replicas_free(replica_set *self)
{
    free(self->items);
    free(self->log_indexes);
    free(self->heads);
    free(self->held);
}

static bool is_same(shard_id a, shard_id b)
{
    return a.server == b.server && a.worker == b.worker;
}

static shard_id id_at(const Wire__Map *map, const Wire__Chain *chain, size_t place)
{
    const Wire__Shard *shard = map->shards[chain->shards[place]];
    return (shard_id){shard->server, shard->worker};
}

static void leave_chain(replica_set *self, uint32_t partition, size_t length)
{
    replica *old = &self->items[partition];
    *old = (replica){.has_garbage = old->has_garbage || old->phase != REPLICA_ABSENT,
                     .place = length,
                     .progress = old->progress};
    self->log_indexes[partition] = 0;
    self->has_garbage |= old->has_garbage;
}

static void take_place(replica *self, const Wire__Map *map, const Wire__Chain *chain, size_t place,
                       uint64_t position)
{
    self->place = place;
    self->is_learner = chain->learning && place + 1 == chain->n_shards;
    self->is_frozen = chain->frozen;
    self->chain_hash = chain->learning;
    for (size_t i = 0; i < chain->n_shards; i++)
        self->chain_hash = hash_key(self->chain_hash + chain->shards[i] + 2);
    shard_id predecessor = place > 0 ? id_at(map, chain, place - 1) : (shard_id){0};
    if (!is_same(predecessor, self->predecessor))
        self->predecessor_since = position;
    self->predecessor = predecessor;
}

corf_status replicas_take_map(replica_set *self, shard_context *context, const Wire__Map *map,
                              bool is_reset, bool *left)
{
    TRY(wire_check_map(map));
    if (map->n_chains != self->count)
        return fail(CORF_CORRUPT, "the map has %zu partitions, not %u", map->n_chains, self->count);
    shard_id own_id = {context->out->incarnation, context->config.worker};
    self->present = 0;
    for (uint32_t partition = 0; partition < self->count; partition++) {
        const Wire__Chain *chain = map->chains[partition];
        replica *replica = &self->items[partition];
        size_t place = 0;
        while (place < chain->n_shards && !is_same(id_at(map, chain, place), own_id))
            place++;
        self->heads[partition] = place == 0;
        left[partition] = place == chain->n_shards && replica->phase != REPLICA_ABSENT;
        if (place == chain->n_shards) {
            leave_chain(self, partition, place);
            continue;
        }
        self->number = chain->shards[place];
        self->held[self->present++] = partition;
        take_place(replica, map, chain, place, context->position);
        if (replica->phase == REPLICA_ABSENT) {
            replica->phase = is_reset ? REPLICA_COMPLETE : REPLICA_INSTALLING;
            replica->committed = context->position;
        }
        if (replica->phase == REPLICA_INSTALLING && !replica->is_learner)
            return fail(CORF_CORRUPT, "the map counts on a copy of partition %u that is not whole",
                        partition);
        if (replica->is_frozen && place == 0)
            context_report_within(context, 0);
    }
    return CORF_OK;
}

void replicas_set_successor(replica_set *self, uint32_t partition, peer_id successor,
                            bool is_learner, uint64_t position)
{
    ASSERT(successor != 0 || !is_learner);
    replica_progress *progress = &self->items[partition].progress;
    progress->is_learner = is_learner;
    if (successor == progress->successor)
        return;
    /* A new successor that is no learner has all that the old one has confirmed. If there was no
     * old one, the chain has been reordered while all its replicas were alike. */
    if (progress->feed != FEED_LOG)
        progress->confirmed = self->log_indexes[partition];
    progress->feed = successor == 0 ? FEED_NONE : is_learner ? FEED_WAITING : FEED_LOG;
    progress->successor = successor;
    progress->since = position;
    progress->has_snapshot = false;
}

void replicas_set_feed(replica_set *self, uint32_t partition, feed feed)
{
    replica_progress *progress = &self->items[partition].progress;
    ASSERT(feed == FEED_FAILED
               ? progress->successor != 0
               : progress->feed == (feed == FEED_LOG ? FEED_SNAPSHOT : FEED_WAITING));
    progress->feed = feed;
    if (feed == FEED_SNAPSHOT)
        progress->confirmed = self->log_indexes[partition];
    if (feed == FEED_LOG)
        progress->caught_up_at = self->log_indexes[partition];
}

void replicas_confirm(replica_set *self, const segment *segment, Wire__LogEntry__Kind kind)
{
    replica_progress *progress = &self->items[segment->partition].progress;
    progress->has_snapshot |= kind == WIRE__LOG_ENTRY__KIND__SNAPSHOT_END;
    if (!is_snapshot_part(kind))
        progress->confirmed = MAX(progress->confirmed, segment->sequence);
    ASSERT(progress->confirmed <= self->log_indexes[segment->partition]);
}

bool replicas_lead(const replica_set *self, const payload *payload)
{
    EACH_SEGMENT (segment, payload)
        if (!self->heads[segment->partition])
            return false;
    return true;
}

bool replicas_are_frozen(const replica_set *self, const payload *payload)
{
    EACH_SEGMENT (segment, payload)
        if (self->items[segment->partition].is_frozen)
            return true;
    return false;
}

bool replicas_are_in_sync(const replica_set *self, uint32_t partition)
{
    const replica_progress *progress = &self->items[partition].progress;
    return progress->feed == FEED_NONE || progress->confirmed >= self->log_indexes[partition];
}

bool replicas_follow(const replica_set *self, const payload *payload, shard_id sender,
                     uint64_t position)
{
    EACH_SEGMENT (segment, payload) {
        const replica *replica = &self->items[segment->partition];
        if (sender.server == 0 || !is_same(replica->predecessor, sender) ||
            replica->predecessor_since > position)
            return false;
    }
    return true;
}

void replicas_count_entry(replica_set *self, const payload *payload)
{
    EACH_SEGMENT (segment, payload)
        self->log_indexes[segment->partition]++;
}

void replicas_count_commit(replica_set *self, const payload *payload, uint64_t position)
{
    EACH_SEGMENT (segment, payload)
        self->items[segment->partition].committed = position;
}

void replicas_count_snapshot_part(replica_set *self, uint32_t partition, const Wire__LogEntry *part)
{
    replica *learner = &self->items[partition];
    ASSERT(learner->phase == REPLICA_INSTALLING && !learner->has_garbage);
    learner->snapshot_parts++;
    if (part->kind != WIRE__LOG_ENTRY__KIND__SNAPSHOT_END)
        return;
    learner->phase = REPLICA_COMPLETE;
    learner->committed = MAX(learner->committed, part->committed);
    self->log_indexes[partition] = part->operand;
}

uint64_t replicas_least_committed(const replica_set *self, bool heads_only)
{
    uint64_t least = UINT64_MAX;
    for (uint32_t i = 0; i < self->present; i++)
        if (!heads_only || self->heads[self->held[i]])
            least = MIN(least, self->items[self->held[i]].committed);
    return least;
}

corf_status replicas_purge(replica_set *self, store *store, uint32_t partition)
{
    replica *replica = &self->items[partition];
    ASSERT(!replica->has_garbage || replica->phase != REPLICA_COMPLETE);
    corf_status status = replica->has_garbage ? store_purge(store, partition) : CORF_DONE;
    replica->has_garbage = status == CORF_OK;
    return status;
}

bool replicas_collect_garbage(replica_set *self, shard_context *context, store *store)
{
    for (uint32_t partition = 0; self->has_garbage && partition < self->count; partition++) {
        if (!self->items[partition].has_garbage)
            continue;
        corf_status status = replicas_purge(self, store, partition);
        context_break(context, status == CORF_DONE ? CORF_OK : status);
        return true;
    }
    self->has_garbage = false;
    return false;
}
