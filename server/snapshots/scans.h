/* Scans: snapshots of one table, which a communicator reads a chunk at a time, as for a dump.
 *
 * A scan is opened by a journal record, so all shards take their snapshots at the same point. The
 * last chunk is kept, so that a repeated read gets the same answer. */
#pragma once

#include "server/state/state.h"

typedef struct shard_scan {
    uint64_t writer, serial;
    const shard_table *table;
    struct snapshot *snapshot; /* NULL once it has been read to its end. */
    uint64_t chunk;            /* The number of the last chunk, from 1. */
    slice keys, rows;          /* That chunk's contents. */
    failure failed;
} shard_scan;

typedef struct scan_set {
    shard_state *state;
    LIST(shard_scan) list;
} scan_set;

/* If the snapshot cannot be taken, the scan is opened all the same, and its reader is told why. */
corf_status scan_set_open(scan_set *self, const Wire__Scan *record);

/* Answers a read of the next chunk, or of the last one again, with two frames. */
corf_status scan_set_read(scan_set *self, uint64_t writer, const Wire__Read *read,
                          Wire__Reply *reply, packet *answer);

/* Closes a writer's scans up to that serial. The writer 0 stands for all. */
void scan_set_close(scan_set *self, uint64_t writer, uint64_t serial);
