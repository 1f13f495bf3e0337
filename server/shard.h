/* One worker's share of a job: its partitions, and the order of what happens to them.
 *
 * A shard follows the coordinator's journal, and serves the reads and numbered writes of
 * communicators. It does no I/O: it takes packets and the time, and fills an outbox. */
#ifndef CORF_SERVER_SHARD_H
#define CORF_SERVER_SHARD_H

#include "common/clock.h"
#include "common/wire.h"

typedef struct shard shard;

/* The outbox carries the server's incarnation. It and `coordinator` must outlast the shard. */
corf_status shard_new(outbox *out, uint32_t worker, const char *coordinator, shard **made);
void shard_free(shard *self);

void shard_receive(shard *self, const packet *received, nanoseconds now);

/* Does what is due, and returns when to call again. */
nanoseconds shard_tick(shard *self, nanoseconds now);

#endif
