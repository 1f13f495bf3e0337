/* How a store and its tables are put together, for the operations in this folder only. store.c
 * assembles the parts, and after that each is changed only by the module that it belongs to. */
#pragma once

#include "kvstore/snapshot/table_snapshot.h"
#include "kvstore/tier/spill.h"
#include "kvstore/types.h"
#include "kvstore/update/row_updater.h"

struct store_table {
    /* These never change. */
    store *store;
    uint64_t id; /* no other table of this process has had it; its low half is its number */
    size_t dim;
    row_format format;
    uint16_t row_overhead; /* what a row costs in memory beside its record */
    bool admits, evicts;   /* selectively; at all */

    account account;
    row_updater *updater;
    record_set records;
    partition_map partitions;
    lru lru;
    cold_rows cold;
    snapshot_source snapshots;
    table_spec spec;
};

/* Belongs to write.c: a write between store_begin() and store_finish(). */
typedef struct pending_write {
    store_table *table; /* NULL: there is none */
    store_write write;
    const uint32_t *rows;
    uint32_t first_new;
} pending_write;

/* Belongs to snapshot.c. */
typedef struct snapshot_list {
    snapshot *first;
    uint32_t generation; /* the current one, from 1 */
    bool has_base;       /* some snapshot is the base of later deltas */
} snapshot_list;

struct store {
    uint32_t partitions;
    tier *tier; /* or NULL */
    records_config records_config;
    budget budget;
    SLAB_LIST(store_table *) tables;
    slab found_rows; /* what find_resident_rows() returns */
    pending_write pending;
    store_overflow overflow; /* belongs to write.c */
    snapshot_list snapshots;
    backlog_pool backlogs;
    spiller spiller;
};

/* Returns what a new row is expected to cost in memory. */
static inline size_t row_cost(const store_table *table)
{
    return table->records.record_bytes + table->row_overhead;
}

/* Puts the table's name before the message of a failure. */
static inline corf_status in_table(const store_table *table, corf_status status)
{
    return fail_within(status, "table \"%s\"", table->spec.name);
}
