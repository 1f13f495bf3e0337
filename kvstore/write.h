/* Writing to a table: pushes, which run the optimizer, and the other kinds in kvstore/types.h.
 * Keys within one write should be distinct; if they are not, they are taken one by one. A write
 * that fails has changed nothing. */
#pragma once

#include "kvstore/types.h"

/* Refuses a write that sets a value which the table's dtype cannot hold. Such a write must not be
 * applied. */
corf_status store_check_range(const store_table *table, const store_write *write);

corf_status store_apply(store_table *table, const store_write *write);

/* These do the same in two halves, so that a write can be acknowledged as soon as nothing can stop
 * it. Once the first has succeeded, keep the keys and values, and call the second before any
 * function but these, store_pull() and store_advance(). The second does nothing if no write is
 * pending. */
corf_status store_begin(store_table *table, const store_write *write);
void store_finish(store *store);

/* Returns the floats that a write of this kind has in `values` for each key. */
size_t store_write_floats(const store_table *table, write_kind kind);

/* Returns one of the overflows since the last call. */
store_overflow store_take_overflow(store *store);

/* Tells the partitions that the job has reached `step`, so that rows expire also where nothing is
 * written. It is a write to each. It costs nothing if the table does not evict by age. */
corf_status store_advance(store_table *table, const bool *partitions, uint64_t step);
