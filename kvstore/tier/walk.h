/* A cursor-based scan of a table's rows, in memory and in the tier, by ranges of their keys'
 * hashes. A hash is a place to go on from that no change to the table disturbs. All of these wait
 * for the tier. */
#pragma once

#include "kvstore/tier/range_read.h"

/* A short step of a walk has at most so many rows. A long one has more of those in the tier, and
 * so reads fewer pages for each. */
enum { WALK_MOST_SPILLED = 2048, WALK_MOST_ROWS = SEGMENT_ROWS + WALK_MOST_SPILLED };
typedef enum walk_stride { WALK_SHORT, WALK_LONG } walk_stride;

/* All records of one range of hashes. */
typedef struct walk_batch {
    uint32_t rows[SEGMENT_ROWS]; /* those in memory, placeholders included */
    size_t row_count;
    range_read spilled; /* those in the tier, stale ones included */
} walk_batch;

/* Lowers range->last to keep the work to one step, and lists the records of that range. The caller
 * gives batch->spilled to range_read_free(), even after a failure. */
corf_status walk_list(cold_rows *cold, hash_range *range, walk_stride stride, walk_batch *batch);

/* It must not change the table. */
typedef void row_visitor(void *context, row_header *record);

/* Lowers range->last likewise, and visits each stored row of the range. A failure visits none. */
corf_status walk_visit(cold_rows *cold, hash_range *range, walk_stride stride, row_visitor *visit,
                       void *context);

/* Returns how many keys make a step of the next function. */
size_t walk_step_keys(const cold_rows *cold);

/* Visits the stored rows of some keys, which are the values of `keys`. It brings none to memory. */
corf_status walk_visit_keys(cold_rows *cold, const hashed_item *keys, size_t count,
                            row_visitor *visit, void *context);
