#include "kvstore/memory/index.h"

#include <string.h>

#include "common/numeric/vector.h"

enum {
    AHEAD = 64,
    GUESS_AHEAD = 128,
    GUESS_RUN = 1024,
    FULL_PER_BUCKET = 10, /* a segment grows when its buckets hold this many on average */
    FREE_DEPTH = 24,      /* beyond it, the directory must be in proportion to the segments */
    MERGE_AT = SEGMENT_ROWS / 2,
};

typedef struct index_bucket {
    uint8_t tags[BUCKET_WAYS]; /* 0: empty */
    uint32_t overflows;        /* keys that found it full and went on */
    uint32_t rows[BUCKET_WAYS];
} index_bucket;

_Static_assert(sizeof(index_bucket) == CACHE_LINE, "a bucket is one cache line");

typedef struct index_segment {
    uint64_t first; /* of its hashes */
    uint32_t depth; /* they have this many top bits in common */
    uint32_t count;
} index_segment;

static size_t entry_of(const row_index *index, uint64_t hash)
{
    return hash >> 32 >> (32 - index->depth);
}

static size_t segment_number(const row_index *index, uint64_t hash)
{
    return ((const uint32_t *)index->directory.bytes)[entry_of(index, hash)];
}

static index_segment *segment_at(const row_index *index, size_t number)
{
    return (index_segment *)index->segments.bytes + number;
}

static index_bucket *buckets_at(const row_index *index, size_t number)
{
    return (index_bucket *)index->buckets.bytes + number * SEGMENT_BUCKETS;
}

static uint8_t tag_of(uint64_t hash)
{
    uint8_t tag = (uint8_t)(hash >> 8);
    return tag + (tag == 0);
}

/* This is double hashing. An odd stride visits every bucket, and keys that collide part ways. */
static inline index_bucket *probe(const row_index *index, uint64_t hash, uint32_t attempt)
{
    uint64_t place = hash + attempt * (hash >> 16 | 1);
    return buckets_at(index, segment_number(index, hash)) + (place & index->mask);
}

/* Returns a bit for each way that has the tag. */
static unsigned ways_with(const index_bucket *bucket, uint8_t tag)
{
#ifdef __x86_64__
    __m128i equal = _mm_cmpeq_epi8(_mm_load_si128((const void *)bucket), _mm_set1_epi8((char)tag));
    return (unsigned)_mm_movemask_epi8(equal) & ((1U << BUCKET_WAYS) - 1);
#else
    unsigned ways = 0;
    for (unsigned way = 0; way < BUCKET_WAYS; way++)
        ways |= (unsigned)(bucket->tags[way] == tag) << way;
    return ways;
#endif
}

/* A key need be aligned to only 4 bytes. */
typedef uint64_t __attribute__((aligned(4))) stored_key;

static const stored_key *key_at(const row_index *index, uint32_t row)
{
    return (const void *)((const char *)index->keys->bytes + row * index->key_stride);
}

corf_status index_init(row_index *index, const slab *keys, size_t key_stride, account *account)
{
    *index =
        (row_index){.keys = keys, .key_stride = key_stride, .account = account, .segment_count = 1};
    if (!slab_reserve(&index->directory, sizeof(uint32_t), account) ||
        !slab_reserve(&index->segments, sizeof(index_segment), account) ||
        !slab_reserve(&index->buckets, sizeof(index_bucket), account))
        return fail_no_memory();
    memset(index->directory.bytes, 0, sizeof(uint32_t));
    memset(index->segments.bytes, 0, sizeof(index_segment));
    memset(index->buckets.bytes, 0, sizeof(index_bucket));
    return CORF_OK;
}

void index_free(row_index *index)
{
    slab_free(&index->directory, index->account);
    slab_free(&index->segments, index->account);
    slab_free(&index->buckets, index->account);
}

uint32_t index_find(const row_index *index, uint64_t key)
{
    uint64_t hash = hash_key(key);
    for (uint32_t attempt = 0; attempt <= index->mask; attempt++) {
        const index_bucket *bucket = probe(index, hash, attempt);
        for (unsigned ways = ways_with(bucket, tag_of(hash)); ways; ways &= ways - 1) {
            uint32_t row = bucket->rows[__builtin_ctz(ways)];
            if (*key_at(index, row) == key)
                return row;
        }
        if (bucket->overflows == 0)
            break;
    }
    return NO_ROW;
}

void index_prefetch(const row_index *index, uint64_t key)
{
    prefetch_line(probe(index, hash_key(key), 0));
}

/* Returns the first row that has the key's tag in its first bucket. */
static inline uint32_t guess(const index_bucket *home, uint8_t tag)
{
    unsigned ways = ways_with(home, tag);
    if (ways)
        return home->rows[__builtin_ctz(ways)];
    return home->overflows == 0 ? NO_ROW : NO_ROW - 1; /* no row has this number */
}

typedef struct guess_job {
    const row_index *index;
    const uint64_t *keys;
    size_t count;
    uint32_t *rows;
} guess_job;

/* All the arithmetic comes first, in vectors. The last loop is then so short that the processor has
 * many buckets on their way at once. */
KERNEL void guess_run(const guess_job *job)
{
    const row_index index = *job->index; /* or each store would make the compiler reload it */
    const uint64_t *keys = job->keys;
    size_t count = job->count;
    uint32_t *rows = job->rows;
    uint64_t hashes[GUESS_RUN];
    uint32_t homes[GUESS_RUN];
    EACH_LANE
    for (size_t i = 0; i < count; i++)
        hashes[i] = hash_key(keys[i]);
    const index_bucket *buckets = buckets_at(&index, 0);
    for (size_t i = 0; i < count; i++)
        homes[i] = (uint32_t)(probe(&index, hashes[i], 0) - buckets);
    for (size_t i = 0; i < MIN(count, (size_t)GUESS_AHEAD); i++)
        prefetch_line(&buckets[homes[i]]);
    for (size_t i = 0; i < count; i++) {
        if (i + GUESS_AHEAD < count)
            prefetch_line(&buckets[homes[i + GUESS_AHEAD]]);
        rows[i] = guess(&buckets[homes[i]], tag_of(hashes[i]));
    }
}
COMPILE_FOR_EACH_UNIT(guess_kernels, guess_run, const guess_job *);

void index_guess_all(const row_index *index, const uint64_t *keys, size_t count, uint32_t *rows)
{
    for (size_t done = 0; done < count; done += GUESS_RUN) {
        guess_job job = {index, keys + done, MIN(count - done, (size_t)GUESS_RUN), rows + done};
        guess_kernels[vector_unit_best()](&job);
    }
}

static void prefetch_candidates(const row_index *index, uint64_t hash, uint32_t attempt)
{
    const index_bucket *bucket = probe(index, hash, attempt);
    for (unsigned ways = ways_with(bucket, tag_of(hash)); ways; ways &= ways - 1)
        prefetch_line(key_at(index, bucket->rows[__builtin_ctz(ways)]));
    if (bucket->overflows != 0)
        prefetch_line(probe(index, hash, attempt + 1));
}

void index_prefetch_rows(const row_index *index, uint64_t key)
{
    prefetch_candidates(index, hash_key(key), 0);
}

size_t index_retry(const row_index *index, const index_retries *retries, const uint64_t *keys,
                   uint32_t *rows)
{
    for (size_t i = 0; i < retries->count; i++)
        prefetch_candidates(index, hash_key(keys[retries->places[i]]), 0);
    for (size_t i = 0; i < retries->count; i++) {
        uint64_t hash = hash_key(keys[retries->places[i]]);
        if (probe(index, hash, 0)->overflows != 0)
            prefetch_candidates(index, hash, 1);
    }
    size_t missing = 0;
    for (size_t i = 0; i < retries->count; i++) {
        uint32_t place = retries->places[i];
        rows[place] = index_find(index, keys[place]);
        missing += rows[place] == NO_ROW;
    }
    return missing;
}

size_t index_correct_all(const row_index *shared, const uint64_t *keys, size_t count,
                         uint32_t *rows, uint32_t row_count)
{
    const row_index index = *shared;
    index_retries retries;
    retries.count = 0;
    size_t missing = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count && rows[i + AHEAD] < row_count)
            prefetch_line(key_at(&index, rows[i + AHEAD]));
        if (rows[i] < row_count && *key_at(&index, rows[i]) == keys[i])
            continue;
        if (rows[i] == NO_ROW) {
            missing++;
        } else if (index_note_retry(&index, &retries, keys, i)) {
            missing += index_retry(&index, &retries, keys, rows);
            retries.count = 0;
        }
    }
    return missing + index_retry(&index, &retries, keys, rows);
}

static void place(row_index *index, uint64_t hash, uint32_t row)
{
    segment_at(index, segment_number(index, hash))->count++;
    for (uint32_t attempt = 0;; attempt++) {
        index_bucket *bucket = probe(index, hash, attempt);
        unsigned empty = ways_with(bucket, 0);
        if (empty) {
            bucket->tags[__builtin_ctz(empty)] = tag_of(hash);
            bucket->rows[__builtin_ctz(empty)] = row;
            return;
        }
        bucket->overflows++;
    }
}

size_t index_list_segment(const row_index *index, uint64_t hash, uint32_t *rows, hash_range *range)
{
    size_t number = segment_number(index, hash);
    const index_segment *segment = segment_at(index, number);
    *range = (hash_range){segment->first, segment->first | UINT64_MAX >> segment->depth};
    size_t count = 0;
    const index_bucket *buckets = buckets_at(index, number);
    for (size_t i = 0; i <= index->mask; i++)
        for (size_t way = 0; way < BUCKET_WAYS; way++) {
            /* This has no branch. A segment is never quite full, so the extra store is within
             * `rows`. */
            rows[count] = buckets[i].rows[way];
            count += buckets[i].tags[way] != 0;
        }
    ASSERT(count == segment->count);
    return count;
}

static void enter_in_directory(row_index *index, size_t number)
{
    const index_segment *segment = segment_at(index, number);
    uint32_t *entries = (uint32_t *)index->directory.bytes + entry_of(index, segment->first);
    for (size_t i = 0; i < (size_t)1 << (index->depth - segment->depth); i++)
        entries[i] = (uint32_t)number;
}

static void begin_segment(row_index *index, size_t number, uint64_t first, uint32_t depth)
{
    *segment_at(index, number) = (index_segment){.first = first, .depth = depth};
    memset(buckets_at(index, number), 0, (index->mask + 1) * sizeof(index_bucket));
    enter_in_directory(index, number);
}

static void reinsert(row_index *index, const uint32_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            prefetch_line(key_at(index, rows[i + AHEAD]));
        place(index, hash_key(*key_at(index, rows[i])), rows[i]);
    }
}

static corf_status double_directory(row_index *index)
{
    size_t entries = (size_t)1 << index->depth;
    if (index->depth == 32 ||
        (index->depth >= FREE_DEPTH && entries / CORF_MAX_PARTITIONS > index->segment_count))
        return fail(CORF_LIMIT, "thousands of keys have nearly the same hash");
    if (!slab_reserve(&index->directory, 2 * entries * sizeof(uint32_t), index->account))
        return fail_no_memory();
    uint32_t *directory = index->directory.bytes;
    for (size_t i = 2 * entries; i-- > 0;)
        directory[i] = directory[i / 2];
    index->depth++;
    return CORF_OK;
}

/* Empties the segment that begins at `first` and gives the upper half of its range to a new one. */
static corf_status split(row_index *index, uint64_t first)
{
    size_t number = segment_number(index, first);
    uint32_t depth = segment_at(index, number)->depth + 1;
    ASSERT(index->mask + 1 == SEGMENT_BUCKETS && depth <= index->depth + 1);
    if (depth > index->depth)
        TRY(double_directory(index));
    size_t count = index->segment_count + 1;
    if (!slab_reserve(&index->segments, count * sizeof(index_segment), index->account) ||
        !slab_reserve(&index->buckets, count * SEGMENT_BUCKETS * sizeof(index_bucket),
                      index->account))
        return fail_no_memory();
    begin_segment(index, number, first, depth);
    begin_segment(index, index->segment_count++, first | UINT64_C(1) << (64 - depth), depth);
    return CORF_OK;
}

/* Empties the only segment and doubles it. */
static corf_status widen(row_index *index)
{
    ASSERT(index->segment_count == 1);
    size_t buckets = 2 * ((size_t)index->mask + 1);
    if (!slab_reserve(&index->buckets, buckets * sizeof(index_bucket), index->account))
        return fail_no_memory();
    index->mask = (uint32_t)buckets - 1;
    begin_segment(index, 0, 0, 0);
    return CORF_OK;
}

NOT_INLINED static corf_status grow(row_index *index, uint64_t hash)
{
    uint32_t rows[SEGMENT_ROWS];
    hash_range range;
    size_t count = index_list_segment(index, hash, rows, &range);
    TRY(index->mask + 1 < SEGMENT_BUCKETS ? widen(index) : split(index, range.first));
    reinsert(index, rows, count);
    return CORF_OK;
}

corf_status index_insert(row_index *index, uint64_t key, uint32_t row)
{
    uint64_t hash = hash_key(key);
    while (segment_at(index, segment_number(index, hash))->count >=
           (index->mask + 1) * FULL_PER_BUCKET)
        TRY(grow(index, hash));
    place(index, hash, row);
    return CORF_OK;
}

/* Finds `row`, and returns the attempt at which it was placed. */
static uint32_t locate(const row_index *index, uint64_t hash, uint32_t row, unsigned *way)
{
    for (uint32_t attempt = 0;; attempt++) {
        const index_bucket *bucket = probe(index, hash, attempt);
        for (unsigned ways = ways_with(bucket, tag_of(hash)); ways; ways &= ways - 1) {
            *way = (unsigned)__builtin_ctz(ways);
            if (bucket->rows[*way] == row)
                return attempt;
        }
    }
}

/* Moves the last segment into the place, so that the slabs can shrink. */
static void discard_segment(row_index *index, size_t number)
{
    size_t last = --index->segment_count;
    if (number != last) {
        *segment_at(index, number) = *segment_at(index, last);
        memcpy(buckets_at(index, number), buckets_at(index, last),
               SEGMENT_BUCKETS * sizeof(index_bucket));
        enter_in_directory(index, number);
    }
    slab_trim(&index->buckets, last * SEGMENT_BUCKETS * sizeof(index_bucket), index->account);
}

/* Undoes the split that made this segment, if both halves have become sparse. */
NOT_INLINED static bool merge(row_index *index, uint64_t hash)
{
    size_t number = segment_number(index, hash);
    index_segment own = *segment_at(index, number);
    if (own.depth == 0)
        return false;
    uint64_t side = UINT64_C(1) << (64 - own.depth);
    size_t other_number = segment_number(index, hash ^ side);
    const index_segment *other = segment_at(index, other_number);
    if (other->depth != own.depth || own.count + other->count > MERGE_AT)
        return false;
    uint32_t rows[SEGMENT_ROWS];
    hash_range range;
    size_t count = index_list_segment(index, hash, rows, &range);
    count += index_list_segment(index, hash ^ side, rows + count, &range);
    begin_segment(index, number, own.first & ~side, own.depth - 1);
    reinsert(index, rows, count);
    discard_segment(index, other_number);
    return true;
}

void index_remove(row_index *index, uint64_t key, uint32_t row)
{
    uint64_t hash = hash_key(key);
    unsigned way;
    uint32_t attempt = locate(index, hash, row, &way);
    probe(index, hash, attempt)->tags[way] = 0;
    while (attempt-- > 0)
        probe(index, hash, attempt)->overflows--;
    segment_at(index, segment_number(index, hash))->count--;
    while (segment_at(index, segment_number(index, hash))->count <= MERGE_AT / 2 &&
           merge(index, hash))
        continue;
}

void index_move(row_index *index, uint64_t key, uint32_t row, uint32_t new_row)
{
    uint64_t hash = hash_key(key);
    unsigned way;
    uint32_t attempt = locate(index, hash, row, &way);
    probe(index, hash, attempt)->rows[way] = new_row;
}
