/* A scrub takes a checksum of each replica, for the coordinator to compare. The head puts an entry
 * in the partition's log, so that every replica takes its snapshot at the same point. */
#pragma once

#include "server/state/state.h"

typedef struct scrubber {
    uint64_t position; /* The journal position of the scrub in progress, or 0. */
    LIST(struct snapshot *) unread;
    LIST(uint32_t) partitions; /* Those of which snapshots have been taken. */
    uint64_t *sums;            /* Indexed by partition. */
} scrubber;

/* Ends any scrub in progress. Unless `position` is 0, it begins that record's. */
void scrub_restart(scrubber *self, uint64_t position);

/* Applies the log entry of the scrub at `position`. If the snapshot cannot be taken, its partitions
 * go unreported, and their replicas are not called equal. */
void scrub_add(scrubber *self, const shard_tables *tables, uint64_t position,
               const payload *payload);

/* Sums up one chunk. Returns whether there may be more to do at once. */
bool scrub_tick(scrubber *self, shard_state *state);

/* The checksums for a report, or NULL if they are not ready or the arena is full. */
Wire__Scrub *scrub_describe(const scrubber *self, arena *memory);
