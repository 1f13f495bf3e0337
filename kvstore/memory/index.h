/* From a key to its row's number, at 6 to 13 bytes a row.
 *
 * The top bits of the key's hash choose a segment of 16 KiB, which splits in two when it fills,
 * so growth never moves more than that; sparse ones merge again. A segment is also a range of
 * hashes, as a partition is. Within it the low bits choose a bucket: a cache line of 12 row
 * numbers, each with 8 more bits of the hash. The keys themselves stay with the rows. */
#ifndef CORF_KVSTORE_INDEX_H
#define CORF_KVSTORE_INDEX_H

#include "common/error.h"
#include "kvstore/slab.h"

#define NO_ROW UINT32_MAX

enum { BUCKET_WAYS = 12, SEGMENT_BUCKETS = 256, SEGMENT_SLOTS = BUCKET_WAYS * SEGMENT_BUCKETS };

typedef struct row_index {
    const slab *keys; /* row r's is at r * key_stride */
    size_t key_stride;
    account *account;
    slab directory, segments, buckets;
    uint32_t segment_count;
    uint32_t depth; /* the directory has 2^depth entries */
    uint32_t mask;  /* buckets in a segment, less one; a first segment starts small */
} row_index;

corf_status index_init(row_index *index, const slab *keys, size_t key_stride, account *account);
void index_free(row_index *index);

/* NO_ROW if there is none. */
uint32_t index_find(const row_index *index, uint64_t key);

/* These two do the same for many keys, several times faster. The guess is right for 19 keys in 20,
 * and always if it is NO_ROW. Any other numbers can be corrected, given how many rows there are;
 * that returns how many keys have none. */
void index_guess_all(const row_index *shared, const uint64_t *keys, size_t count, uint32_t *rows);
size_t index_correct_all(const row_index *shared, const uint64_t *keys, size_t count,
                         uint32_t *rows, uint32_t row_count);

void index_prefetch(const row_index *index, uint64_t key);

/* The key must be new. A failure changes nothing. */
corf_status index_insert(row_index *index, uint64_t key, uint32_t row);

/* The key must be at `row`. */
void index_remove(row_index *index, uint64_t key, uint32_t row);
void index_move(row_index *index, uint64_t key, uint32_t row, uint32_t new_row);

/* Lists the rows of the segment that `hash` is in, and gives its range. Returns their number,
 * which is less than SEGMENT_SLOTS; `rows` needs room for one more. */
size_t index_list_segment(const row_index *index, uint64_t hash, uint32_t *rows, uint64_t *first,
                          uint64_t *last);

#endif
