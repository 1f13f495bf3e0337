/* The rows of one table that are in memory: a dense array of records, with an index on their keys.
 *
 * Rows are numbered from 0 without gaps, whatever their partition. A record is a header and then
 * the row in its table's format, padded to align the next. The two lie together because a large
 * table's time goes to finding pages, more than cache lines. The disk tier holds the same records.
 * Dropping a record moves the last one into its place, so row numbers hold only until `drops`
 * changes.
 *
 * A placeholder is a record with a key but no row. A write first adds one for each key that it may
 * create, which is all that can fail. Removing a row leaves one too, as a tombstone. Once a table
 * has spilled, a key with no record may be in the tier, so placeholders stay, to say that theirs
 * is not. */
#pragma once

#include "common/table/table_spec.h"
#include "kvstore/memory/index.h"

/* Taking a snapshot ends a generation, so a generation dates a change among the snapshots. */
enum { GENERATION_BITS = 27, LAST_GENERATION = (1 << GENERATION_BITS) - 1 };

enum row_flag {
    ROW_PLACEHOLDER = 1,
    ROW_DIRTY = 2,    /* it differs from what the tier has */
    ROW_SPILLING = 4, /* it is on its way to the tier */
    ROW_FETCHING = 8, /* it is a placeholder that waits for the tier; `step` marks the fetch */
    ROW_SPILLED = 16, /* the tier has had a record of its key, which the next one makes garbage */
};

/* With a tier, each record has a byte in an array apart, for kvstore/tier/replacement.h. */
enum row_usage {
    USAGE_COUNT = 0x0f,   /* its recent uses */
    USAGE_AWAITED = 0x10, /* a pull or a push is to follow, so it gets one more round */
    USAGE_RECENT = 0x20,  /* it was wanted since the hand last passed */
    USAGE_FETCHED = 0x40, /* it was read from the tier, and has not been used since */
    USAGE_HOT = 0x80,
};

/* The start of a record. Its shows and clicks follow, and then its lru_link or row_age, if the
 * table has them. It is a plain value, which whoever changes or moves the row stamps. */
typedef struct row_header {
    uint64_t key;
    uint32_t step;                         /* of its last write; it stops at UINT32_MAX */
    uint32_t generation : GENERATION_BITS; /* of its last change */
    uint32_t flags : 32 - GENERATION_BITS;
} row_header;

/* Ties a row to its node in the LRU order. */
typedef struct lru_link {
    _Alignas(uint64_t) uint32_t node;
} lru_link;

/* Stands in for the link in a store with a tier: see kvstore/table/lru_queue.h. */
typedef struct row_age {
    uint64_t step, sequence;
} row_age;

/* What all tables of a store share. */
typedef struct records_config {
    uint32_t partitions;
    bool has_tier;
    /* If set, it is told of memory that the array will soon grow into. */
    void (*will_need)(void *context, void *bytes, size_t size);
    void *context;
} records_config;

typedef struct record_set {
    const records_config *config;
    account *account;
    row_index index;
    slab array;
    size_t header_bytes, record_bytes;
    size_t row_bytes, click_bytes; /* as in kvstore/update/row_format.h; shows and clicks */
    uint64_t drops;                /* while it stays the same, every row keeps its number */
    uint32_t count;                /* of records, placeholders included */
    uint32_t hot_count;            /* of those that have USAGE_HOT */
    uint64_t stored;               /* rows in memory or in the tier, placeholders left out */
    uint64_t *partition_rows;      /* the same by partition; NULL while there are few rows */
    SLAB_LIST(uint32_t) removed;   /* the tombstones since records_compact() */
    slab usage;                    /* with a tier, a row_usage for each record */
    bool keeps_ages;               /* it evicts, and its store has a tier */
    bool has_spilled;
} record_set;

/* It points into itself, so it must not be copied. Call records_free() even after a failure. */
corf_status records_init(record_set *records, const table_spec *spec, const records_config *config,
                         account *account);
void records_free(record_set *records);

/* Returns a record from any array of them, such as one that was read from the tier. */
static inline row_header *record_in(const record_set *records, void *array, size_t place)
{
    return (void *)((char *)array + place * records->record_bytes);
}

static inline row_header *record_at(const record_set *records, uint32_t row)
{
    return record_in(records, records->array.bytes, row);
}

/* A row's body is its values and state, as kvstore/update/row_format.h lays them out. In a float16
 * table, only the state is floats. */
static inline float *record_body(const record_set *records, row_header *record)
{
    return (void *)((char *)record + records->header_bytes);
}

static inline float *row_body(const record_set *records, uint32_t row)
{
    return record_body(records, record_at(records, row));
}

static inline float *record_clicks(row_header *record)
{
    return (void *)(record + 1);
}

static inline lru_link *record_link(const record_set *records, row_header *record)
{
    return (lru_link *)(void *)record_body(records, record) - 1;
}

static inline row_age *record_age(const record_set *records, row_header *record)
{
    return (row_age *)(void *)record_body(records, record) - 1;
}

static inline uint8_t *usage_at(const record_set *records, uint32_t row)
{
    return (uint8_t *)records->usage.bytes + row;
}

static inline void records_set_hot(record_set *records, uint32_t row, bool is_hot)
{
    uint8_t *usage = usage_at(records, row);
    records->hot_count += (uint32_t)is_hot - ((*usage & USAGE_HOT) != 0);
    *usage = is_hot ? *usage | USAGE_HOT : *usage & ~USAGE_HOT;
}

/* Takes NO_ROW. */
static inline bool row_is_stored(const record_set *records, uint32_t row)
{
    return row != NO_ROW && !(record_at(records, row)->flags & ROW_PLACEHOLDER);
}

/* Counts a row that comes or goes. Others call it only for rows that they drop or that are in the
 * tier. */
static inline void records_count_row(record_set *records, uint64_t key, int change)
{
    records->stored += (uint64_t)change;
    if (records->partition_rows)
        records->partition_rows[partition_of_key(key, records->config->partitions)] +=
            (uint64_t)change;
}

/* Makes a placeholder a row, whose body the caller must then set. */
static inline void records_store(record_set *records, row_header *record)
{
    record->flags &= ~ROW_PLACEHOLDER;
    record->step = 0;
    records_count_row(records, record->key, 1);
    if (records->click_bytes)
        record_clicks(record)[0] = record_clicks(record)[1] = 0;
}

/* Call this before the first record goes to the tier. */
static inline void records_note_spill(record_set *records)
{
    records->has_spilled = true;
}

/* Adds a placeholder for each key whose row is NO_ROW, and puts its number in `rows`. After a
 * failure, some may have been added. */
corf_status records_add_placeholders(record_set *records, const uint64_t *keys, size_t count,
                                     uint32_t *rows);

/* Makes a stored row a tombstone. */
void records_remove(record_set *records, uint32_t row);

/* Takes a record out of memory, without counting its row as gone. */
void records_drop(record_set *records, uint32_t row);

/* Gives back the memory of dropped records. */
void records_trim(record_set *records);

/* Unless the table has spilled, drops the tombstones, and the placeholders from `first_new` on. */
void records_compact(record_set *records, uint32_t first_new);

/* Counts the rows of a partition, those in the tier too. It takes constant time. */
uint64_t records_in_partition(const record_set *records, uint32_t partition);

/* Counts the keys that have no row in memory. */
size_t records_count_missing(const record_set *records, const uint64_t *keys, size_t count);
