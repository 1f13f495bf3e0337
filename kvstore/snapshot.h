/* A store as it was at one moment, read in chunks while writes go on: for checkpoints, dumps and
 * new replicas. kvstore/snapshot/chunk.h has the format, and kvstore/load.h loads it.
 *
 * Snapshots are copy-on-write, so taking one copies nothing. A row that changes before it has been
 * read is copied first, within the budget, or to the tier. If there is no room for that, the write
 * succeeds and the snapshot fails, unless it is `paced`. Any number may be open. store_free() frees
 * those that still are. */
#pragma once

#include "kvstore/snapshot/chunk.h"
#include "kvstore/types.h"

/* All zeros asks for everything. */
typedef struct snapshot_request {
    store_table *table;   /* NULL: all that the store has now */
    const snapshot *base; /* a delta: what has changed or gone since this one, taken `as_base` */
    bool as_base;         /* log changes for later deltas, until this snapshot is freed */
    bool paced;           /* its chunks may exceed the budget: see snapshot_crowds_out() */
    bool rows_only;       /* for dumps: no state of admission or eviction; not with `base` */
    uint64_t since_step;  /* with `rows_only`: rows that a write of this step or a later changed */
    const bool *partitions; /* only these; it is copied. A delta has its base's, whatever this is */
} snapshot_request;

/* A base is of the same `table`. It need not have been read, and may be freed after this. */
corf_status snapshot_take(store *store, const snapshot_request *request, snapshot **result);

/* Takes NULL. A snapshot that has been read to its end holds almost no memory. */
void snapshot_free(snapshot *snapshot);

/* Whether a write of so many bytes should wait until more of a paced snapshot has been read. */
bool snapshot_crowds_out(const snapshot *snapshot, size_t bytes);

typedef struct snapshot_chunk {
    store_table *table; /* the bytes do not say which, so keep that beside them */
    const void *bytes;  /* valid until the next call on the snapshot */
    size_t size;        /* 0: nothing was found yet; call again */
} snapshot_chunk;

/* Gives the next chunk, after about a millisecond of work at most, or CORF_DONE. Tables come in the
 * order in which they were added, their partitions ascending, and the rows of one in no order. With
 * a tier, a call may wait for the reading of a sixteenth of the budget. A failure is final. */
corf_status snapshot_read(snapshot *snapshot, snapshot_chunk *chunk);

/* Returns how many rows a chunk from snapshot_read() has, and copies out their keys and full rows.
 * Either may be NULL. The rows take at most SNAPSHOT_MAX_FULL_ROWS, and are aligned as floats. */
size_t snapshot_chunk_rows(const snapshot_chunk *chunk, void *keys, void *full_rows);

/* Returns a sum of hashes of the records of a chunk from snapshot_read(), and gives its partition.
 * Over a full snapshot of a partition, these add up to the same on two stores if and only if they
 * hold the same, barring a collision, however it falls into chunks. An empty chunk gives 0 for
 * both the sum and the partition. */
uint64_t snapshot_chunk_digest(const snapshot_chunk *chunk, uint32_t *partition);
