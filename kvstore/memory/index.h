/* The index from a key to its row's number: extendible hashing, at 6 to 13 bytes a row.
 *
 * The top bits of the key's hash choose a segment of 16 KiB, which splits in two when it fills, so
 * growth never moves more than that; sparse ones merge again. Within a segment, the low bits choose
 * a bucket: a cache line of 12 row numbers, each tagged with 8 more bits of the hash, as in F14.
 * The keys themselves stay with the rows. */
#pragma once

#include "common/base/error.h"
#include "kvstore/memory/hashing.h"
#include "kvstore/memory/slab.h"

#define NO_ROW UINT32_MAX

enum { BUCKET_WAYS = 12, SEGMENT_BUCKETS = 256, SEGMENT_ROWS = BUCKET_WAYS * SEGMENT_BUCKETS };

typedef struct row_index {
    const slab *keys; /* the key of row r is at r * key_stride */
    size_t key_stride;
    account *account;
    slab directory, segments, buckets;
    uint32_t segment_count;
    uint32_t depth; /* the directory has 2^depth entries */
    uint32_t mask;  /* the buckets in a segment, less one; the first segment starts small */
} row_index;

/* Call index_free() even after a failure. */
corf_status index_init(row_index *index, const slab *keys, size_t key_stride, account *account);
void index_free(row_index *index);

/* Returns NO_ROW if the key has no row. */
uint32_t index_find(const row_index *index, uint64_t key);

/* Together these do the same for many keys, several times faster, because cache misses overlap.
 * The first reads only tags. Its guess is right for 19 keys in 20, and always if it is NO_ROW. The
 * second corrects any other guesses, however stale, and returns how many keys have no row. */
void index_guess_all(const row_index *index, const uint64_t *keys, size_t count, uint32_t *rows);
size_t index_correct_all(const row_index *shared, const uint64_t *keys, size_t count,
                         uint32_t *rows, uint32_t row_count);

/* The first prefetches the key's bucket. The second, a while later, prefetches the keys that a
 * search will compare it with. */
void index_prefetch(const row_index *index, uint64_t key);
void index_prefetch_rows(const row_index *index, uint64_t key);

/* The places of keys whose guess was wrong, for a caller that checks the guesses itself. They are
 * looked up together, so that their cache misses overlap. */
typedef struct index_retries {
    uint32_t places[64];
    size_t count;
} index_retries;

/* Returns whether the list is full now. */
static inline bool index_note_retry(const row_index *index, index_retries *retries,
                                    const uint64_t *keys, size_t place)
{
    index_prefetch(index, keys[place]);
    retries->places[retries->count++] = (uint32_t)place;
    return retries->count == COUNT_OF(retries->places);
}

/* Corrects `rows` in those places, and returns how many of them have no row. */
size_t index_retry(const row_index *index, const index_retries *retries, const uint64_t *keys,
                   uint32_t *rows);

/* The key must be new. A failure changes nothing. */
corf_status index_insert(row_index *index, uint64_t key, uint32_t row);

/* The key must be at `row`. */
void index_remove(row_index *index, uint64_t key, uint32_t row);
void index_move(row_index *index, uint64_t key, uint32_t row, uint32_t new_row);

/* Lists the rows of the segment that `hash` is in, and sets its range. Returns their number, which
 * is less than SEGMENT_ROWS; `rows` needs room for one more. */
size_t index_list_segment(const row_index *index, uint64_t hash, uint32_t *rows, hash_range *range);
