/* Going through a table's rows, in memory and in the tier, by ranges of their keys' hashes. A
 * hash is a place to go on from that no change to the table disturbs. */
#ifndef CORF_KVSTORE_WALK_H
#define CORF_KVSTORE_WALK_H

#include "kvstore/table.h"

enum { WALK_MAX_SPILLED = 2048, WALK_MAX_ROWS = SEGMENT_SLOTS + WALK_MAX_SPILLED };

/* It must not change the table. */
typedef void row_visitor(void *context, row_header *header, const float *floats);

/* Visits the stored rows from the hash `first` to `*last`, after lowering that to keep the work
 * to about half a MiB. A failure visits none. */
corf_status walk_range(store_table *table, uint64_t first, uint64_t *last, row_visitor *visit,
                       void *context);

/* Removes the rows from the hash `first` to `last`. */
corf_status walk_remove(store_table *table, uint64_t first, uint64_t last);

#endif
