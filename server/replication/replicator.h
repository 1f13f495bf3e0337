/* The sending side of chain replication. The replicator routes each log entry to the successors of
 * its partitions, acts on their replies, and repairs the chains when the map changes.
 *
 * In a failover, a replica sends its new successor whatever the old one had not confirmed. A new
 * head acknowledges nothing before its successors have caught up with it (rule 10). */
#pragma once

#include "server/replication/acks.h"

/* Its parts point at each other, so it must not be moved. */
typedef struct replicator {
    shard_context *context;
    replica_set *replicas;
    successor_set successors;
    quota quota;
    snapshot_sender sender;
    ack_queue acks;
    char install_error[ERROR_TEXT_SIZE]; /* Why a learner was last given up. */
} replicator;

void replicator_init(replicator *self, shard_state *state);

/* Drops all that is unconfirmed or unacknowledged, for a rollback (rule 17). */
void replicator_clear(replicator *self);
void replicator_free(replicator *self);

/* Follows replicas_take_map(): finds each replica's successor, sends again what has another way to
 * go, and hangs up on the shards that are no longer next in any chain. */
corf_status replicator_take_map(replicator *self, const Wire__Map *map, bool is_reset);

/* Whether some partition of the payload has a successor that needs its log entries. */
bool replicator_forwards(const replicator *self, const payload *payload);

/* Sends an entry, the last that the payload's partitions have counted, down their chains. `growth`
 * is the bytes of new rows that it makes, or 0 if this is not their head. */
corf_status replicator_forward(replicator *self, const Wire__LogEntry *entry,
                               const payload *payload, uint64_t growth);

/* Takes a packet from a connection that this shard has dialled, other than the coordinator's.
 * `reply` is its header, or NULL if it is no reply. */
void replicator_receive(replicator *self, const packet *received, const Wire__Reply *reply);

/* Goes on with any snapshot and sends probes. Returns when to call again. */
nanoseconds replicator_tick(replicator *self);
