#include "server/replication/quota.h"

/* Reply.room is one more than the share. So "no limit" wraps round to 0, and takes no bytes. */
static uint64_t read_share(const Wire__Reply *reply)
{
    return reply->room - 1;
}

static void write_share(Wire__Reply *reply, uint64_t share)
{
    reply->room = share + 1;
}

/* The successor whose room limits the partition, or 0. A learner does not: if it runs out of room,
 * it gives its replica up, and the writers go on. */
static peer_id limiting_peer(const quota *self, uint32_t partition)
{
    const replica_progress *progress = &self->replicas->items[partition].progress;
    return progress->feed == FEED_LOG && !progress->is_learner ? progress->successor : 0;
}

corf_status quota_reset(quota *self)
{
    uint32_t count = self->replicas->count;
    if (self->partitions == NULL)
        self->partitions = calloc(count, sizeof *self->partitions);
    uint32_t *heads_by_peer = calloc(self->successors->list.count + 1, sizeof *heads_by_peer);
    bool has_memory = self->partitions != NULL && heads_by_peer != NULL;
    for (uint32_t partition = 0; has_memory && partition < count; partition++)
        heads_by_peer[limiting_peer(self, partition)] += self->replicas->heads[partition];
    for (uint32_t partition = 0; has_memory && partition < count; partition++)
        self->partitions[partition] =
            (partition_quota){UINT64_MAX, heads_by_peer[limiting_peer(self, partition)]};
    self->is_limited = false;
    free(heads_by_peer);
    return has_memory ? CORF_OK : fail_no_memory();
}

void quota_offer(const quota *self, const Wire__LogEntry *entry, const payload *payload,
                 uint64_t free_bytes, Wire__Reply *reply)
{
    /* A write that frees rows comes from each head in turn. What is free after one head's entry
     * belongs to that entry's partitions, because the others are about to free their own. */
    bool frees = entry->kind == WIRE__LOG_ENTRY__KIND__WRITE && payload->values.size == 0;
    size_t sharers = MAX(frees ? payload->segment_count : self->replicas->present, (size_t)1);
    write_share(reply, free_bytes == UINT64_MAX ? UINT64_MAX : free_bytes / sharers);
}

void quota_lower_offer(const quota *self, const payload *payload, Wire__Reply *reply)
{
    uint64_t share = read_share(reply);
    EACH_SEGMENT (segment, payload)
        if (limiting_peer(self, segment->partition) != 0)
            share = MIN(share, self->partitions[segment->partition].share);
    write_share(reply, share);
}

void quota_take_offer(quota *self, const payload *payload, const Wire__Reply *reply)
{
    const replica *replicas = self->replicas->items;
    uint64_t share = read_share(reply);
    self->is_limited |= share != UINT64_MAX;
    EACH_SEGMENT (segment, payload) {
        if (!self->is_limited || self->partitions[segment->partition].share == share)
            continue;
        /* The offer also holds for the other partitions that have the same chain. */
        for (uint32_t partition = 0; partition < self->replicas->count; partition++)
            if (replicas[partition].chain_hash == replicas[segment->partition].chain_hash)
                self->partitions[partition].share = share;
    }
}

static uint64_t allowance_of(const quota *self, const successor *next, const payload *payload)
{
    partition_quota least = {.share = UINT64_MAX};
    size_t keys = 0;
    EACH_SEGMENT (segment, payload) {
        if (limiting_peer(self, segment->partition) != next->peer)
            continue;
        if (self->partitions[segment->partition].share < least.share)
            least = self->partitions[segment->partition];
        keys += segment->count;
    }
    if (least.share == UINT64_MAX || keys == 0)
        return UINT64_MAX;
    /* The offer does not count the entries that are still in the queue. The successor gets only
     * some of the write's keys, so its room covers a larger write in proportion. */
    double room = MAX((double)least.share * least.siblings - (double)next->growth, 0);
    return (uint64_t)MIN(room * (double)payload->key_count / (double)keys, (double)INT64_MAX);
}

uint64_t quota_allowance(const quota *self, const payload *payload)
{
    uint64_t least = UINT64_MAX;
    EACH (next, &self->successors->list) {
        uint64_t allowance = self->is_limited ? allowance_of(self, next, payload) : UINT64_MAX;
        least = MIN(least, allowance);
    }
    return least;
}
