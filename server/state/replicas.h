/* This shard's place in each partition's chain, and how far each of its replicas has got.
 *
 * This is chain replication. The head of a chain decides the order of a partition's log, and each
 * replica takes only the next entry, from its predecessor in the present map. Each replica's log is
 * therefore a prefix of its predecessor's, so any replica can be removed. */
#pragma once

#include "server/state/payload.h"

typedef struct shard_id {
    uint64_t server; /* Its incarnation, or 0 for no shard. */
    uint32_t worker;
} shard_id;

typedef enum replica_phase {
    REPLICA_ABSENT,     /* The shard is not in the chain. */
    REPLICA_INSTALLING, /* It is a learner, and does not have all of its snapshot yet. */
    REPLICA_COMPLETE,
} replica_phase;

/* What the successor is being sent. A learner goes from WAITING through SNAPSHOT to LOG, unless it
 * FAILED on the way. Any other successor begins at LOG. */
typedef enum feed {
    FEED_NONE,     /* This replica is the tail. */
    FEED_WAITING,  /* The learner's turn for a snapshot has not come. */
    FEED_FAILED,   /* The learner could not be given its snapshot. */
    FEED_SNAPSHOT, /* It is sent a snapshot, and log entries are held back until that has gone. */
    FEED_LOG, /* It is sent the log, and no write is acknowledged before it has confirmed it. */
} feed;

/* What a replica knows of its successor. Raft calls this a follower's progress. */
typedef struct replica_progress {
    feed feed;
    peer_id successor;  /* 0 at the tail. */
    uint64_t since;     /* The journal position at which it became the successor. */
    uint64_t confirmed; /* The rest of the chain has the log up to this entry. */
    bool is_learner;
    bool has_snapshot;     /* The learner has confirmed the end of its snapshot. */
    uint64_t caught_up_at; /* It counts as a replica once it has also confirmed this entry. */
} replica_progress;

typedef struct replica {
    replica_phase phase;
    bool is_learner;     /* The map does not count it yet, so it may lack acknowledged writes. */
    bool is_frozen;      /* The chain is about to be reordered, and its head takes no writes. */
    bool has_garbage;    /* The store has rows from an earlier time in this chain. */
    size_t place;        /* Its index in the chain, or the chain's length if it is absent. */
    uint64_t chain_hash; /* Is equal for partitions that have the same chain. */
    uint64_t committed;  /* It has applied the journal's commits up to this position. */
    uint64_t snapshot_parts; /* The number of parts that a learner has installed. */
    shard_id predecessor;
    uint64_t predecessor_since; /* A journal position. */
    replica_progress progress;
} replica;

/* The first three arrays are indexed by partition. */
typedef struct replica_set {
    replica *items;
    uint64_t *log_indexes; /* The index of the last log entry that the replica has applied. */
    bool *heads;           /* Whether the replica is the head. */
    uint32_t *held;        /* The partitions whose replicas are not absent. */
    uint32_t count;        /* The number of partitions, or 0 before the shard has begun. */
    uint32_t present;      /* How many are in `held`. */
    uint32_t number;       /* This shard's index in the map. */
    bool has_garbage;      /* Some replica may have garbage. */
} replica_set;

/* Whether an entry of this kind is part of a snapshot, and so not of the log. */
static inline bool is_snapshot_part(Wire__LogEntry__Kind kind)
{
    return kind >= WIRE__LOG_ENTRY__KIND__SNAPSHOT_CHUNK;
}

/* Makes every replica absent. The number of partitions is the same in every call. */
corf_status replicas_reset(replica_set *self, uint32_t partitions);
void replicas_free(replica_set *self);

/* Takes this shard's places in a new map, and marks in `left` the chains that it has left. A new
 * replica is a learner, except after a reset, when every replica begins alike. The replicator
 * then gives each its successor. */
corf_status replicas_take_map(replica_set *self, shard_context *context, const Wire__Map *map,
                              bool is_reset, bool *left);

/* The map at `position` names this successor for the partition, or with 0 none. */
void replicas_set_successor(replica_set *self, uint32_t partition, peer_id successor,
                            bool is_learner, uint64_t position);

/* Moves the partition's learner on to FEED_SNAPSHOT, FEED_LOG or FEED_FAILED. */
void replicas_set_feed(replica_set *self, uint32_t partition, feed feed);

/* The successor has confirmed this segment of an entry of that kind. */
void replicas_confirm(replica_set *self, const segment *segment, Wire__LogEntry__Kind kind);

/* Whether this shard heads all of the payload's partitions. */
bool replicas_lead(const replica_set *self, const payload *payload);

/* Whether any of the payload's partitions is frozen. */
bool replicas_are_frozen(const replica_set *self, const payload *payload);

/* Whether the rest of the partition's chain has confirmed all of this replica's log. */
bool replicas_are_in_sync(const replica_set *self, uint32_t partition);

/* Whether `sender` is the predecessor in all of the payload's partitions, and knew it when it was
 * at that journal position. This fences off a head that has been deposed. */
bool replicas_follow(const replica_set *self, const payload *payload, shard_id sender,
                     uint64_t position);

/* Counts a log entry that the payload's partitions have applied. */
void replicas_count_entry(replica_set *self, const payload *payload);
void replicas_count_commit(replica_set *self, const payload *payload, uint64_t position);

/* Counts a part of its snapshot that a learner has installed. The last makes it complete. */
void replicas_count_snapshot_part(replica_set *self, uint32_t partition,
                                  const Wire__LogEntry *part);

/* The journal position up to which every replica, or every head, has applied the commits. */
uint64_t replicas_least_committed(const replica_set *self, bool heads_only);

/* Removes a little of a partition's garbage from the store. Returns CORF_OK if there may be more,
 * CORF_DONE if there is none, or a failure. */
corf_status replicas_purge(replica_set *self, store *store, uint32_t partition);

/* The same for the first partition that has garbage. Returns whether there was one. */
bool replicas_collect_garbage(replica_set *self, shard_context *context, store *store);
