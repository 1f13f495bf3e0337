/* Bringing rows in from the tier, on demand or as a prefetch on an I/O thread. A placeholder holds
 * each key's place while it is being read. Prefetches are numbered from 1, and they end in the
 * order of their numbers. */
#pragma once

#include "kvstore/tier/replacement.h"

/* The spiller owns it, and sets the first two fields. */
typedef struct fetcher {
    work_queue *queue;
    const replacement *policy;
    uint64_t started, completed;
    size_t bytes; /* of the prefetches in between */
} fetcher;

/* What the queue must run. */
void fetch_run(void *context, work_item *item);

/* Both take the keys' rows in memory.
 *
 * The first waits for the tier, and gives every key a row or a placeholder in `rows`. The second
 * only starts to read, and sets `*fetch` to the number of the prefetch to wait for, or 0. It
 * returns false, and has changed no row, if all keys are there or after a failure. It starts no
 * read while those that are out have their share of the budget. */
corf_status fetch_now(fetcher *fetcher, cold_rows *cold, const uint64_t *keys, size_t count,
                      uint32_t *rows);
bool fetch_start(fetcher *fetcher, cold_rows *cold, const uint64_t *keys, size_t count,
                 uint32_t *rows, uint64_t *fetch);

/* Installs the rows of the prefetches that have ended. With `wait`, it first waits for one, if
 * any is out. Row numbers may change. */
void fetch_collect(fetcher *fetcher, bool wait);

/* Waits for the prefetches, and drops them. */
void fetch_stop(fetcher *fetcher);
