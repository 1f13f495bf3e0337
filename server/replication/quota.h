/* How a replica's free memory is shared among its heads. This is credit-based flow control.
 *
 * Only a head may refuse a write, so it must also refuse for the other replicas. Each reply to a
 * log entry offers a share: the bytes of new rows that the rest of the chain has room for in each
 * partition. Several heads write to one shard at once, so a head spends only the shares of its own
 * partitions. UINT64_MAX means no limit. Only this module knows how Reply.room encodes a share. */
#pragma once

#include "server/replication/successors.h"

typedef struct partition_quota {
    uint64_t share;    /* What the successor last offered. */
    uint32_t siblings; /* How many partitions this shard heads that have the same successor. */
} partition_quota;

typedef struct quota {
    const replica_set *replicas;
    const successor_set *successors;
    partition_quota *partitions;
    bool is_limited; /* Some reply has named a limit. */
} quota;

/* Forgets all offers, after a record that changes the chains or frees memory on every replica. The
 * next replies tell how much is left. */
corf_status quota_reset(quota *self);

/* Offers a share of this replica's own `free_bytes`, in the reply to a log entry. */
void quota_offer(const quota *self, const Wire__LogEntry *entry, const payload *payload,
                 uint64_t free_bytes, Wire__Reply *reply);

/* Lowers that offer to what the later replicas of the payload's partitions have offered. */
void quota_lower_offer(const quota *self, const payload *payload, Wire__Reply *reply);

/* Takes the offer in a reply that confirms a log entry. */
void quota_take_offer(quota *self, const payload *payload, const Wire__Reply *reply);

/* The bytes of new rows that a head may let this write make. */
uint64_t quota_allowance(const quota *self, const payload *payload);
