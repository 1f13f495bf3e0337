/* The inside of a store, for the files of this folder only.
 *
 * A table's rows are numbered from 0 without gaps, whatever their partition. Each is a record: its
 * header, then its floats, padded to align the next. The two lie together since a large table's
 * time goes to finding pages, more than lines. The tier holds the same records. Dropping a row
 * moves the last one into its place, so numbers hold only from table_find() to table_tidy().
 *
 * A ghost is a row that is not there. A write first makes one for each key that it may create,
 * which is all that can fail, and removing a row leaves one. Once a table has spilled, a key with
 * no row in memory may be in the tier; ghosts then stay, to say that it is not. */
#ifndef CORF_KVSTORE_TABLE_H
#define CORF_KVSTORE_TABLE_H

#include "common/hash.h"
#include "kvstore/index.h"
#include "kvstore/recall.h"
#include "kvstore/rule.h"
#include "kvstore/sightings.h"
#include "kvstore/store.h"

enum { EPOCH_BITS = 27, LAST_EPOCH = (1 << EPOCH_BITS) - 1 };

enum row_flag {
    ROW_GHOST = 1,
    ROW_DIRTY = 2,    /* differs from what the tier has */
    ROW_USED = 4,     /* since the spilling hand last passed */
    ROW_WRITING = 8,  /* on its way to the tier */
    ROW_PENDING = 16, /* a ghost that waits for the tier's answer; `step` is its ticket */
};

/* The counts of clicks follow it, then the row's node, in tables that have them. */
typedef struct row_header {
    uint64_t key;
    uint32_t step;               /* of its last write; it stays at UINT32_MAX from then on */
    uint32_t epoch : EPOCH_BITS; /* of its last change; taking a snapshot ends an epoch */
    uint32_t flags : 32 - EPOCH_BITS;
} row_header;

/* Ties a row to its place in the order of eviction. The place stays in memory when the row does
 * not, so a spilled row whose node has gone, or is another's, has been evicted. */
typedef struct row_node {
    uint32_t number;
    uint32_t sequence; /* the low half of the node's */
} row_node;

typedef struct removal {
    uint64_t key;
    uint32_t epoch;
} removal;

/* What a table keeps for one partition, once it needs to. */
typedef struct partition {
    uint32_t number;
    uint32_t epoch; /* of its last change */
    uint64_t clock; /* the latest step that it has been told */

    uint64_t draws; /* pushes that admission has judged */
    sightings sightings;

    uint64_t sequence;       /* of its last write, in tables that evict */
    uint32_t oldest, newest; /* nodes; 0: none */
    bool unordered;          /* while loading */

    slab removals; /* for deltas */
    size_t removal_count;
    uint32_t unlisted_epoch; /* the last in which one was left out */

    uint64_t forget_from; /* the hash at which store_forget() goes on, or 0 */
} partition;

struct store_table {
    store *store;
    rule *rule;
    account account;
    bool admits, evicts; /* selectively; at all */

    row_index index;
    slab records;
    size_t dim, row_bytes, header_bytes, record_bytes;
    uint64_t drops;           /* while it stays the same, every row keeps its number */
    uint32_t count;           /* in memory, ghosts included */
    uint64_t stored;          /* in memory or in the tier, ghosts left out */
    uint64_t *partition_rows; /* the same by partition; NULL while a few rows are all there is */

    slab dead; /* numbers of the rows that became ghosts since table_tidy() */
    size_t dead_count;

    uint16_t *places; /* by partition: 1 + where it is in `partitions`, or 0 */
    slab partitions;  /* of pointers */
    size_t partition_count;

    slab nodes;
    uint32_t node_count, free_node;

    struct view *views;     /* of the snapshots that have yet to read it */
    uint32_t guarded_epoch; /* the latest of theirs, or 0 */
    size_t removal_count;   /* in all its partitions */

    bool spilled;
    uint32_t space; /* in the tier */
    slab doomed;    /* keys evicted while spilled, to delete there */
    size_t doomed_count;

    table_spec spec;
};

/* A write between store_begin() and store_finish(). */
typedef struct begun_write {
    store_table *table; /* NULL: there is none */
    store_write write;
    const uint32_t *rows;
    uint32_t first_new;
} begun_write;

struct store {
    store_config config;
    account account;
    uint64_t reserved;
    uint64_t backlog_bytes; /* of the account, which snapshots will give back */
    uint64_t allowance;     /* for new rows; see store_allow() */
    slab tables;            /* of pointers */
    size_t table_count;
    slab found; /* what table_find() gives */
    recall recall;
    begun_write begun;
    store_overflow overflow;
    uint32_t epoch;
    struct snapshot *snapshots;
    bool lists_removals; /* some snapshot is, or still needs, a base */
    struct spill *spill; /* NULL without a tier */
};

static inline store_table *table_at(const store *store, size_t number)
{
    return ((store_table **)store->tables.bytes)[number];
}

static inline row_header *record_at(const store_table *table, char *records, size_t at)
{
    return (void *)(records + at * table->record_bytes);
}

static inline float *record_floats(const store_table *table, row_header *record)
{
    return (void *)((char *)record + table->header_bytes);
}

static inline row_header *header_at(const store_table *table, uint32_t row)
{
    return record_at(table, table->records.bytes, row);
}

static inline float *floats_at(const store_table *table, uint32_t row)
{
    return record_floats(table, header_at(table, row));
}

static inline float *clicks_of(row_header *header)
{
    return (void *)(header + 1);
}

static inline row_node *node_of(const store_table *table, row_header *header)
{
    return (row_node *)(void *)((char *)header + table->header_bytes) - 1;
}

static inline bool is_stored(const store_table *table, uint32_t row)
{
    return row != NO_ROW && !(header_at(table, row)->flags & ROW_GHOST);
}

/* Counts a row that comes or goes. */
static inline void table_count_row(store_table *table, uint64_t key, int change)
{
    table->stored += (uint64_t)change;
    uint32_t partition = partition_of_key(key, table->store->config.partitions);
    if (table->partition_rows)
        table->partition_rows[partition] += (uint64_t)change;
}

static inline bool mask_has(const bool *partitions, uint32_t partition)
{
    return !partitions || partitions[partition];
}

corf_status table_new(store *store, const table_spec *spec, store_table **made);
void table_free(store_table *table);

/* Gives the keys' row numbers, after bringing in those that have spilled. They are the store's,
 * until the next call. `*missing` of them are NO_ROW. */
corf_status table_find(store_table *table, const uint64_t *keys, size_t count, uint32_t **rows,
                       size_t *missing);

/* The same for what is in memory: a row may be ROW_PENDING, and NO_ROW may be in the tier. */
corf_status table_find_resident(store_table *table, const uint64_t *keys, size_t count,
                                uint32_t **rows, size_t *missing);

/* Makes a ghost for each key whose row is NO_ROW. */
corf_status table_add_ghosts(store_table *table, const uint64_t *keys, size_t count,
                             uint32_t *rows);

/* Takes a row out of memory. */
void table_drop(store_table *table, uint32_t row);

/* Drops the ghosts that are not needed: those from `first_new` on, and removed rows. */
void table_tidy(store_table *table, uint32_t first_new);

/* Gives back the memory of dropped rows. */
void table_trim(store_table *table);

/* Makes a stored row a ghost. */
void table_remove_row(store_table *table, partition *partition, uint32_t row);

/* Whether writes to the table need their partitions to exist. */
static inline bool needs_partitions(const store_table *table)
{
    return table->admits || table->evicts;
}

static inline partition *partition_at(const store_table *table, size_t place)
{
    return ((partition **)table->partitions.bytes)[place];
}

/* NULL if it has not been made. */
static inline partition *partition_find(const store_table *table, uint32_t number)
{
    if (!table->places || table->places[number] == 0)
        return NULL;
    return partition_at(table, table->places[number] - 1U);
}

/* Finds or makes it, and readies it for a change. NULL for lack of memory. */
partition *partition_open(store_table *table, uint32_t number);

/* Makes an open partition that has no rows as good as new. */
void partition_reset(store_table *table, partition *partition);

/* The hashes that belong to a partition. */
uint64_t partition_first_hash(uint32_t number, uint32_t partitions);
uint64_t partition_last_hash(uint32_t number, uint32_t partitions);

#endif
