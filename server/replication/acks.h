/* Acknowledgements that wait for the rest of the chain.
 *
 * The reply to a write or a log entry says that every later replica has it. So the reply waits
 * until the successors have confirmed all that its partitions had applied when the request came.
 * That holds for the reply to a repeat too (rule 8), and a learner counts like any replica (rule
 * 12). */
#pragma once

#include "server/replication/quota.h"
#include "server/replication/snapshot_sender.h"

typedef struct pending_ack {
    /* The reply to a writer is packed at once. The reply to a predecessor is packed when it goes,
     * so that it has the later replicas' latest offer of room. */
    packet packet;
    Wire__Reply reply;
    bool is_for_predecessor;
    payload needs; /* Segments, numbered with the entry that each partition must have confirmed. */
    size_t met;    /* The number of leading segments that are confirmed. */
} pending_ack;

typedef struct ack_queue {
    shard_context *context;
    const replica_set *replicas;
    const snapshot_sender *sender;
    const quota *quota;
    LIST(pending_ack) list;
} ack_queue;

/* Sends the reply, with the peer and frames of `answer`, as soon as the chains of the payload's
 * partitions have caught up. If the same request is waiting already, it is told "pending". */
void acks_add(ack_queue *self, Wire__Reply *reply, const packet *answer, const payload *payload,
              bool is_for_predecessor);

/* The same for a packed message that vouches for the payload's partitions to someone else. */
void acks_forward(ack_queue *self, const packet *message, const payload *payload);

/* Sends the replies that are now due, and drops those that wait for a replica that has gone. */
void acks_release(ack_queue *self);

/* Drops them all unsent. */
void acks_clear(ack_queue *self);
