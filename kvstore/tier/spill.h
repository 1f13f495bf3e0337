/* Keeping a store within its budget by sending cold rows to the tier: a write-back cache.
 *
 * A hand goes round the rows of all tables, and takes those that replacement.h does not spare. A
 * clean row is dropped. A dirty one stays until the tier has confirmed it, so a failed write loses
 * nothing, and no read can overtake a write. One write is out at a time. */
#pragma once

#include "kvstore/tier/fetch.h"

/* It points into itself, so it must not be copied. */
typedef struct spiller {
    tier_context context;
    cold_list tables;
    replacement policy;
    fetcher fetcher;
    compactor compactor;
    work_queue *queue;
    clock_hand hand;
    bool is_writing;
    bool is_stuck;   /* the last attempt to get within the budget failed */
    failure failure; /* of the last write */
} spiller;

/* `spiller` starts as all zeros; `tier` may be NULL, and `wake` is as in store_config. Call
 * spill_stop() even after a failure, and before the tables are freed. */
corf_status spill_start(spiller *spiller, budget *budget, tier *tier, void (*wake)(void *context),
                        void *context);
void spill_stop(spiller *spiller);

/* The following do nothing without a tier. */

/* Returns false for lack of memory. */
bool spill_add_table(spiller *spiller, cold_rows *cold);

/* Takes in finished I/O, starts rows on their way out when memory is nearly full, and waits for
 * them when it is over the budget. Row numbers change. */
void spill_make_room(spiller *spiller);

/* If making room has failed, and now fails again, refuses keys that have no row in memory. Row
 * numbers change. */
corf_status spill_check_room(spiller *spiller, const record_set *records, const uint64_t *keys,
                             size_t count);
