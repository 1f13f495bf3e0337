/* A cursor-based scan of a table's rows, in memory and in the tier, by ranges of their keys'
 * hashes. A hash is a place to go on from that no change to the table disturbs. */
#pragma once

#include "kvstore/tier/cold_rows.h"

enum { WALK_MOST_SPILLED = 2048, WALK_MOST_ROWS = SEGMENT_ROWS + WALK_MOST_SPILLED };

/* All records of one range of hashes. */
typedef struct walk_batch {
    uint32_t rows[SEGMENT_ROWS]; /* those in memory, placeholders included */
    size_t row_count;
    char *spilled; /* those in the tier, stale ones included */
    size_t spilled_count;
} walk_batch;

/* Lowers range->last to keep the work to about half a MiB, and lists the records of that range.
 * The caller frees batch->spilled, even after a failure. */
corf_status walk_list(const cold_rows *cold, hash_range *range, walk_batch *batch);

/* It must not change the table. */
typedef void row_visitor(void *context, row_header *record);

/* Lowers range->last likewise, and visits each stored row of the range. A failure visits none. */
corf_status walk_visit(const cold_rows *cold, hash_range *range, row_visitor *visit, void *context);
