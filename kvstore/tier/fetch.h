/* Bringing rows in from the tier, on demand or as a prefetch on an I/O thread. A placeholder holds
 * each key's place while it is being read. Prefetches are numbered from 1, and they end in the
 * order of their numbers. */
#pragma once

#include "kvstore/memory/bloom_filter.h"
#include "kvstore/tier/transfer.h"

/* The spiller owns it: it sets the first two fields, and adds to the filter. */
typedef struct fetcher {
    work_queue *queue;
    bloom_filter spilled; /* every key that was ever sent out, so most new keys need no read */
    uint64_t started, completed;
} fetcher;

/* Both take the keys' rows in memory, and mark those as referenced.
 *
 * The first waits for the tier, and gives every key a row or a placeholder in `rows`. The second
 * only starts to read, and sets `*fetch` to the number of the prefetch to wait for, or 0. It
 * returns false, and has changed no row, if all keys are there or after a failure. */
corf_status fetch_now(fetcher *fetcher, cold_rows *cold, const uint64_t *keys, size_t count,
                      uint32_t *rows);
bool fetch_start(fetcher *fetcher, cold_rows *cold, const uint64_t *keys, size_t count,
                 uint32_t *rows, uint64_t *fetch);

/* Installs the rows of the prefetches that have ended. Row numbers may change. */
void fetch_collect(fetcher *fetcher);
