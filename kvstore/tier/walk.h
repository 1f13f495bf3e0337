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

/* The parts of that. The first lists, in SEGMENT_SLOTS `rows`, the rows and ghosts in memory of
 * the range and perhaps others; the second reads the tier's records, for free() even if it fails.
 * Both may lower `*last`. */
size_t walk_narrow(const store_table *table, uint64_t first, uint64_t *last, uint32_t *rows);
corf_status walk_scan(store_table *table, uint64_t first, uint64_t *last, char **records,
                      size_t *count);

/* Whether a record from the tier is its key's row, and not an old copy. */
bool walk_is_current(const store_table *table, row_header *record);

/* Removes the rows from the hash `first` to `last`. */
corf_status walk_remove(store_table *table, uint64_t first, uint64_t last);

#endif
