/* The interface of the disk tier, where a store keeps what does not fit in memory. It is a log of
 * numbered pages. They are appended in runs, never change, and are erased a run at a time. Nothing
 * in it outlasts the process. Any thread may call any function but `close`.
 *
 * What a store does with it is in kvstore/tier/cold_rows.h. */
#pragma once

#include <stdatomic.h>

#include "common/base/base.h"
#include "common/base/clock.h"
#include "common/base/error.h"

/* The memory that the tier needs for each page that it holds. The page's owner counts it. */
enum { TIER_BYTES_PER_PAGE = 10 };

typedef struct page_source {
    size_t count;
    size_t most_bytes; /* of one page */
    /* Writes the page at `place` in its run, which gets this `number`, and returns its size. */
    size_t (*fill)(const void *context, size_t place, uint64_t number, void *page);
    const void *context;
} page_source;

typedef struct page_sink {
    const uint64_t *numbers; /* ascending and distinct */
    size_t count;
    size_t most_bytes; /* of one page */
    /* Takes the page at `place` in `numbers`, whose bytes are not aligned and last for this call.
     * Several threads may call it at once. */
    corf_status (*take)(void *context, size_t place, const void *page, size_t size);
    void *context;
} page_sink;

typedef struct tier_health {
    uint64_t bytes; /* on disk, garbage included */
    uint64_t reads, read_bytes, written_bytes;
    nanoseconds stalled; /* for how long the oldest read or write that is out has been so */
    failure failure;     /* a damaged page, or else that of the last write or read */
} tier_health;

typedef struct tier tier;

struct tier {
    /* Writes a run, whose pages have the numbers from `*first` on. No page is number 0. */
    corf_status (*append)(tier *tier, const page_source *source, uint64_t *first);

    /* Reads pages, with many reads in flight if the disk is slow. A damaged page is CORF_CORRUPT.
     * One that has been erased may be CORF_UNAVAILABLE. */
    corf_status (*read)(tier *tier, const page_sink *sink);

    /* Makes a run garbage. It does not wait for the disk. */
    void (*erase)(tier *tier, uint64_t first);

    /* Gives the disk space of garbage back, which takes time. A failure only wastes disk. */
    void (*reclaim)(tier *tier);

    /* It does not wait for the disk, even if that hangs. */
    void (*examine)(tier *tier, tier_health *health);

    /* Frees the tier and deletes its files, once its stores are freed. */
    void (*close)(tier *tier);

    atomic_bool has_garbage; /* enough of it for `reclaim` to be worth a call */

    /* The stores count the rows that pulls have found in memory, and those that had to be read. */
    _Atomic uint64_t hits, misses;
};
