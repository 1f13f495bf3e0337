/* One worker's share of a job: its replicas of partitions, and the order of what happens to them.
 *
 * A shard replays the coordinator's journal. For the partitions that it heads, it serves the reads
 * and writes of communicators. For the others, it applies the log entries of its predecessor in the
 * chain. It does no I/O: it takes packets and the time, and fills an outbox. One thread at a time
 * may use it. docs/design.md describes the protocol. */
#pragma once

#include "server/state/context.h"

typedef struct shard shard;

/* The outbox carries the server's incarnation, and must outlast the shard. */
corf_status shard_new(const shard_config *config, outbox *out, shard **result);

/* Takes NULL. */
void shard_free(shard *self);

/* `now` is read after the packet has come, since read leases are counted from it. */
void shard_receive(shard *self, const packet *received, nanoseconds now);

/* Does what is due, and a millisecond or so of any long task. Returns when to call again. */
nanoseconds shard_tick(shard *self, nanoseconds now);

/* Lends the shard's state for a rescue (snapshots/salvage.h), until the next call of the others. */
const struct shard_state *shard_lend_state(const shard *self);
