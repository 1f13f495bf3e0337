/* The format of a snapshot's chunks, in which rows go to checkpoints and to new replicas. Any
 * thread may call these functions.
 *
 * A chunk is about one partition of one table. It is little-endian with no padding, and has no
 * checksum. It begins with
 *
 *   u16 version, 1    u16 kind    u32 partition    u32 partitions of the job    u32 count
 *
 * and goes on with `count` records of its kind:
 *
 *   0 rows         u64 key, u64 step of its last write, u64 place in its partition's order of
 *                  writes (only if the table evicts), the row (kvstore/update/row_format.h), and
 *                  f32 shows and clicks if the table has them
 *   1 removals     u64 key
 *   2 clear        none: the partition is emptied, of rows and of all else
 *   3 counters     u64 step that the partition has reached, u64 pushes that admission has judged,
 *                  u64 place of its last write. It is left out if all are 0. Unless the second is
 *                  0, the partition's frequencies are forgotten.
 *   4 frequencies  u64: the top 48 bits of hash_key(), a bit for "pushed recently", 15 of count */
#pragma once

#include <string.h>

#include "common/table/table_spec.h"
#include "kvstore/memory/hashing.h"
#include "kvstore/update/row_format.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Chunks and full rows are copied as they lie in memory, and must be little-endian."
#endif

/* No chunk is larger than SNAPSHOT_MAX_CHUNK, and most are at most 256 KiB. */
enum { CHUNK_VERSION = 1, SNAPSHOT_MAX_CHUNK = 1 << 20 };

/* The most that the full rows of one chunk take, once float16 values have been widened. */
enum { SNAPSHOT_MAX_FULL_ROWS = 2 * SNAPSHOT_MAX_CHUNK };

typedef enum chunk_kind {
    CHUNK_ROWS,
    CHUNK_REMOVALS,
    CHUNK_CLEAR,
    CHUNK_COUNTERS,
    CHUNK_FREQUENCIES,
    CHUNK_KINDS
} chunk_kind;

typedef struct chunk_header {
    uint16_t version, kind;
    uint32_t partition, partitions, count;
} chunk_header;

/* What comes before a row. `sequence` is there only if the table evicts. */
typedef struct row_prefix {
    uint64_t key, step, sequence;
} row_prefix;

/* The parts of a table's records of rows. */
typedef struct chunk_layout {
    uint32_t prefix_bytes;
    row_format row;
    uint32_t click_bytes;
} chunk_layout;

chunk_layout chunk_layout_of(const table_spec *spec);

static inline size_t chunk_record_bytes(const chunk_layout *layout, chunk_kind kind)
{
    if (kind == CHUNK_ROWS)
        return layout->prefix_bytes + layout->row.bytes + layout->click_bytes;
    return kind == CHUNK_CLEAR ? 0 : (kind == CHUNK_COUNTERS ? 3 : 1) * sizeof(uint64_t);
}

/* It points into the bytes that were parsed, which need not be aligned. */
typedef struct parsed_chunk {
    chunk_header header;
    hash_range range; /* of its partition */
    const char *records;
    size_t record_bytes;
} parsed_chunk;

/* Checks the header and the size, but not the records. A failure is CORF_CORRUPT. */
corf_status chunk_parse(const chunk_layout *layout, const void *bytes, size_t size,
                        parsed_chunk *chunk);

static inline const char *chunk_record(const parsed_chunk *chunk, size_t record)
{
    return chunk->records + record * chunk->record_bytes;
}

/* Returns a record's first u64, which is a key in chunks of rows and of removals. */
static inline uint64_t chunk_word(const parsed_chunk *chunk, size_t record)
{
    uint64_t word;
    memcpy(&word, chunk_record(chunk, record), sizeof word);
    return word;
}

static inline row_prefix chunk_prefix(const chunk_layout *layout, const parsed_chunk *chunk,
                                      size_t record)
{
    row_prefix prefix = {0};
    /* Copies of constant sizes need no call. */
    if (layout->prefix_bytes == sizeof prefix)
        memcpy(&prefix, chunk_record(chunk, record), sizeof prefix);
    else
        memcpy(&prefix, chunk_record(chunk, record), offsetof(row_prefix, sequence));
    return prefix;
}

/* Copies out the full row of a record of a chunk of rows. A float16 row's is the larger. */
void chunk_full_row(const chunk_layout *layout, const char *record, float *full_row);

/* Whether a chunk belongs to one of these partitions, which ascend, of the job that wrote it. One
 * that is cut short does, so that whoever loads it reports that. */
bool snapshot_chunk_is_among(const void *bytes, size_t size, const uint32_t *partitions,
                             size_t count);
