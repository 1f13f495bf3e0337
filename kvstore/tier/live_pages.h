/* Gives out the tier's page numbers, and knows which of them have not been erased. Any thread may
 * call these functions, and none of them waits for the disk. */
#pragma once

#include <pthread.h>

#include "common/base/list.h"

typedef struct live_run {
    uint64_t first, count; /* an erased run has a count of 0, until the list is next tidied */
    uint64_t bytes;
} live_run;

/* Starts as all zeros, but for its lock. Free the items of `runs`. */
typedef struct live_pages {
    pthread_mutex_t lock;
    LIST(live_run) runs; /* ascending */
    size_t erased;       /* of them */
    uint64_t last_page;
    _Atomic uint64_t bytes;
} live_pages;

/* Returns the first number of a new run, or 0 for lack of memory. */
uint64_t live_pages_add(live_pages *self, uint64_t count, uint64_t bytes);

/* Returns the run's bytes. */
uint64_t live_pages_erase(live_pages *self, uint64_t first);

/* Counts the live pages from `first` to `last`, both included. */
uint64_t live_pages_count(live_pages *self, uint64_t first, uint64_t last);
