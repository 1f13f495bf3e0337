/* The dispatcher of reads, writes and log entries. Each goes through these steps:
 *
 *   admit    Checks the frames, and that this shard is the one to ask. The request may be refused,
 *            redirected, or parked until it can go on.
 *   execute  Does what it asks (reads.h, writes.h, apply/log.h). To "apply" is the part of that
 *            which changes a replica's rows.
 *   respond  Sends the reply, or leaves it to wait for the rest of the chain.
 *   finish   Runs the optimizer of a write, while its acknowledgement is on the way. */
#pragma once

#include "server/apply/log.h"
#include "server/serve/parking.h"
#include "server/snapshots/checkpointer.h"
#include "server/snapshots/scans.h"

typedef struct dispatcher {
    shard_state *state;
    shard_log *log;
    replicator *replicator;
    checkpointer *checkpointer;
    scan_set *scans;
    parking parking;
} dispatcher;

/* Takes a message from a connection that the shard has accepted. */
void requests_receive(dispatcher *self, const packet *received);

/* Gives the parked requests another try. */
void requests_resume(dispatcher *self);
