/* The rows that compaction has moved out of a table's log: the lower level of an LSM-tree. It is
 * made of extents, each of which is one run that has all such rows of a range of hashes. Memory
 * holds only the first hash of each page, and a Bloom filter so that most new keys need no read. */
#pragma once

#include "kvstore/memory/bloom_filter.h"
#include "kvstore/memory/slab.h"
#include "kvstore/tier/page.h"

typedef struct extent {
    hash_range range; /* its run's rows below this range are stale */
    page_run pages;
    uint64_t first_hash, page_span; /* of its run, and of an average page, for a first guess */
    uint64_t *fences;    /* the first hash of each page; the filter's words follow them */
    bloom_filter filter; /* it has no words if there was no room for them */
} extent;

/* Starts with its format and its account's parent set. */
typedef struct sorted_rows {
    const page_format *format;
    account account;
    SLAB_LIST(extent) extents; /* in the order of their ranges, between which there are no rows */
    uint64_t rows;             /* in all their runs */
} sorted_rows;

/* Erases the runs. */
void sorted_rows_free(sorted_rows *sorted);

/* Returns false if the key is certainly not there. */
bool sorted_rows_locate(const sorted_rows *sorted, uint64_t key, page_read *read);

/* Prefetches the memory which that will read. */
void sorted_rows_prefetch(const sorted_rows *sorted, uint64_t key);

typedef struct page_count {
    size_t pages, rows;
} page_count;

/* Lists pages from the start of `range` until they have `most` rows, and lowers range->last to what
 * they cover. `reads` may be NULL. Their slots are not set. */
page_count sorted_rows_list(const sorted_rows *sorted, hash_range *range, size_t most,
                            page_read *reads);

/* Writes the extent of a range, as run_write() does, with a filter of so many bits for each row.
 * There may be no rows. Any thread may call these two. */
corf_status extent_write(const page_format *format, const char *records, const hashed_item *order,
                         size_t count, size_t filter_bits, extent *result);
void extent_erase(const page_format *format, extent *unused);

/* Puts an extent in the place of all that is in its range. The range must not begin inside another
 * extent. If this fails, it erases the new extent and changes nothing. */
corf_status sorted_rows_replace(sorted_rows *sorted, extent *fresh);
