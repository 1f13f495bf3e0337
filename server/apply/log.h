/* The partitions' logs: state machine replication over the chains.
 *
 * A replica changes only by applying its partition's log entries in order: writes, commits, the
 * passing of steps, and scrubs. The head creates them. Every replica applies an entry, counts it,
 * and forwards it to its successor. Entries are not stored, beyond the queues of the replicator. A
 * learner begins with a snapshot, whose parts come the same way (replication/snapshot_sender.h). */
#pragma once

#include "server/apply/commit.h"
#include "server/replication/replicator.h"
#include "server/snapshots/scrub.h"

typedef struct shard_log {
    shard_state *state;
    replicator *replicator;
    scrubber *scrubber;
    addend_list addends; /* Scratch for commits. */
} shard_log;

/* Counts an entry that has just been applied, and forwards it. `growth` is as for
 * replicator_forward(). If memory is out, the shard breaks. */
void shard_log_append(shard_log *self, const Wire__LogEntry *entry, const payload *payload,
                      uint64_t growth);

/* At the head: applies and appends an entry that has no keys, in the partitions of a mask. */
corf_status shard_log_propose(shard_log *self, Wire__LogEntry__Kind kind, uint32_t table,
                              uint64_t operand, const bool *mask);

/* Proposes each commit of the commit log to the heads that lack it. A new head may lack several. */
corf_status shard_log_propose_commits(shard_log *self);

/* On any other replica: takes an entry from the predecessor, or a part of a snapshot, in the
 * partitions where it is the next, and skips those where it is a repeat. If some partition lacks
 * what comes before it, this does nothing but set `reply->nack`. It fails if the entry is malformed
 * or the part cannot be installed. If an entry cannot be applied, the shard breaks. */
corf_status shard_log_accept(shard_log *self, const Wire__LogEntry *entry, const payload *payload,
                             Wire__Reply *reply);
