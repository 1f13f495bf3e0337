/* A store as it was at one moment, read in pieces while writes go on: for checkpoints, dumps and
 * replicas. All of this is for the store's own thread.
 *
 * Taking a snapshot copies nothing. A row that changes before it has been read is copied first,
 * within the budget, or to the tier. If there is no room for that, the write succeeds and the
 * snapshot fails, unless it is `paced`. Any number may be open. store_free() frees those that
 * still are.
 *
 * A piece is little-endian with no padding, and has no checksum. It begins with
 *
 *   u16 version, 1    u16 kind    u32 partition    u32 partitions of the job    u32 count
 *
 * and goes on with `count` records of its kind:
 *
 *   0 rows       u64 key, u64 step of its last write, u64 place in its partition's order of
 *                writes (only if the table evicts), the row's image (table_spec_row_bytes)
 *   1 removals   u64 key
 *   2 clear      none: the partition is emptied, of rows and of state
 *   3 state      u64 step that the partition has reached, u64 pushes that admission has judged,
 *                u64 place of its last write. Left out if all are 0. Unless the second is 0, the
 *                partition's sightings are forgotten.
 *   4 sightings  u64: the top 48 bits of hash_key(), a bit for "seen lately", 15 bits of count */
#ifndef CORF_KVSTORE_SNAPSHOT_H
#define CORF_KVSTORE_SNAPSHOT_H

#include "kvstore/store.h"

/* No piece is larger. Most are at most 256 KiB. */
enum { SNAPSHOT_MAX_PIECE = 1 << 20 };

typedef struct snapshot snapshot;

/* All zeros asks for everything. */
typedef struct snapshot_request {
    store_table *table;   /* NULL: all that the store has now */
    const snapshot *base; /* a delta: what has changed or gone since this one, taken `as_base` */
    bool as_base;         /* remember removals for later deltas, until this snapshot is freed */
    bool paced;           /* its copies may exceed the budget: see snapshot_crowds_out() */
    bool rows_only;       /* for dumps: no state of admission or eviction; not with `base` */
    uint64_t since_step;  /* with `rows_only`: rows that a write of this step or a later changed */
    const bool *partitions; /* only these; it is copied. A delta has its base's, whatever this is */
} snapshot_request;

/* A base is of the same `table`. It need not have been read, and may be freed after this. */
corf_status snapshot_take(store *store, const snapshot_request *request, snapshot **made);

/* Takes NULL. A snapshot that has been read to its end holds almost no memory. */
void snapshot_free(snapshot *snapshot);

/* Whether a write of so many bytes should wait until more of a paced snapshot has been read. */
bool snapshot_crowds_out(const snapshot *snapshot, size_t bytes);

typedef struct snapshot_piece {
    store_table *table; /* the bytes do not say which: keep that beside them */
    const void *bytes;  /* valid until the next call on the snapshot */
    size_t size;        /* 0: nothing found yet; call again */
} snapshot_piece;

/* Gives the next piece, after about a millisecond of work at most, or CORF_DONE. Tables come in
 * the order added, their partitions ascending, the rows of one in no order. With a tier, a call
 * may wait for a few MiB of sequential reading. A failure is final. */
corf_status snapshot_read(snapshot *snapshot, snapshot_piece *piece);

/* For dumps: how many rows a piece from snapshot_read() has, and copies of their keys and their
 * images. Either may be NULL, and neither need be aligned. */
size_t snapshot_piece_rows(const snapshot_piece *piece, void *keys, void *images);

/* A sum of hashes of the records of a piece from snapshot_read(), and its partition. Over a full
 * snapshot of a partition, these add up to the same on two stores if and only if (barring a
 * collision) they hold the same, however it falls into pieces. An empty piece gives 0 and 0. */
uint64_t snapshot_piece_digest(const snapshot_piece *piece, uint32_t *partition);

/* To load partitions that are new or forgotten, give their tables the pieces of a full snapshot and
 * then those of each delta, then call snapshot_load_end() before any other use of those partitions
 * but store_forget(). The rest of the store may be used throughout. Pieces from one store keep
 * their order; those of one checkpoint's different stores may mix.
 *
 * `owned` is NULL, or says for each of this store's partitions whether to load it. On the same
 * number of partitions, the job goes on with the same bits. On another, rows and sightings are
 * all kept, except what the new shares of max_rows or a later clock evict.
 *
 * A malformed piece is CORF_CORRUPT and changes nothing. `bytes` need not be aligned. */
corf_status snapshot_load(store_table *table, const void *bytes, size_t size, const bool *owned);
corf_status snapshot_load_end(store *store, const bool *partitions);

/* Which of `partitions` a piece concerns, so that it can be handed to their owners only. Any
 * thread may call this. */
corf_status snapshot_piece_span(const void *bytes, size_t size, uint32_t partitions,
                                uint32_t *first, uint32_t *last);

/* Whether a piece belongs to one of those partitions, which ascend, of the job that wrote it. One
 * that is malformed does, so that whoever loads it says so. Any thread may call this. */
bool snapshot_piece_is_among(const void *bytes, size_t size, const uint32_t *partitions,
                             size_t count);

#endif
