/* The arithmetic of a SYNC step. The pushes to one table are summed in the order given, so that
 * every replica gets the same bits, and the optimizer runs once for each row. */
#pragma once

#include "server/state/writers.h"

/* A staged push that a commit names. */
typedef struct addend {
    const staged_push *push;
    size_t key_count;
    size_t slot;  /* Its contribution's slot in the step. */
    size_t order; /* Its place among the addends of that slot. */
} addend;

/* Applies at least one addend. They all have the same table and kind of write. */
corf_status reduce_apply(buffer_pool *pool, const Wire__Commit *commit, const addend *addends,
                         size_t count);
