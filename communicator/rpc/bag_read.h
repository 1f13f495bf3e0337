/* A read that gives the sums of bags of rows, as an EmbeddingBag does. The shards make the sums if
 * that takes fewer bytes, which is aggregation pushdown. Otherwise the trainer does.
 *
 * A sum of floats depends on its order. The trainer adds a bag's rows in the caller's order, and so
 * does a shard that has them all. A sum of several shards' sums has other bits, so a job in SYNC
 * never uses one. */
#pragma once

#include "communicator/rpc/read.h"

/* Before a read is dispatched, has the shards sum if that pays. `bags` must outlast the read. */
void bag_read_prepare(read_op *read, const corf_bags *bags, const run_list *runs, bool in_order);

/* Gives the sums of an answered read, whoever makes them, `stride` floats apart. Needs no lock. */
void bag_read_deliver(const read_op *read, const corf_bags *bags, float *sums, size_t stride);
