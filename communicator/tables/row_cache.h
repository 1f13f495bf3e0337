/* The rows of one table that the trainer holds, and the reads that fetch them in the background.
 *
 * Rows arrive ahead of their pull as prefetches. In GEO they then go into the local rows, which a
 * read of their own refreshes after each exchange. One rule says whether any such read may still be
 * used: row_cache_is_fresh(). The mirror needs no rule, because the servers check its versions at
 * every pull. */
#pragma once

#include "communicator/rpc/router.h"
#include "communicator/tables/local_rows.h"

enum { PREFETCHES = 16 };

typedef struct row_cache {
    router *router;
    read_op *prefetches[PREFETCHES]; /* The newest is first. One that is taken leaves a gap. */
    uint64_t stale_before;           /* Reads with a lower write index lack a write that counts. */
    mirror mirror;
    local_rows *local; /* NULL until GEO uses the table. */
    read_op *refresh;  /* The read that ends the exchange in progress. */
} row_cache;

/* Whether a read is from after the last flush, and after every write that its rows must include. */
bool row_cache_is_fresh(const row_cache *cache, const read_op *read);

/* From now on, rows must include the writes up to this index. */
void row_cache_require(row_cache *cache, uint64_t write_index);

/* Sends a read, and keeps it as the newest prefetch. */
void row_cache_prefetch(row_cache *cache, read_op *read);

/* These hand over a prefetch, or give NULL: a fresh one of these keys' values, or the oldest. */
read_op *row_cache_take_prefetch(row_cache *cache, const plan *keys);
read_op *row_cache_take_oldest(row_cache *cache);

corf_status row_cache_open_local(row_cache *cache, remote_table *table);

/* Sends the read that refreshes the local rows, and keeps it. Only one may be in progress. */
void row_cache_begin_refresh(row_cache *cache, read_op *read);

/* Takes that read in if it has been answered, or with `waits`, when it has. */
corf_status row_cache_finish_refresh(row_cache *cache, waiter *waiting, bool waits);

/* After a rollback, cancels the reads and forgets the local rows. */
void row_cache_reset(row_cache *cache);
void row_cache_free(row_cache *cache);
