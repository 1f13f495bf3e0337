/* How an operation finds a table's rows and changes them, so that the tier, the budget and open
 * snapshots all stay true.
 *
 * A change has two phases. change_begin() does all that can fail, and alters nothing that can be
 * seen. The functions below it then cannot fail. change_end() tidies up, and row numbers hold
 * until then. No write may be pending when rows are looked up: call store_finish() first. */
#pragma once

#include "kvstore/parts.h"

/* Returns the most keys that one call may need in memory together. */
size_t slice_keys(const store_table *table);

/* Both give the keys' row numbers, which last until the next call. `*missing` of them are NO_ROW.
 * The first looks only in memory. The second, which is for pulls, also brings in the rows that
 * have spilled, and counts hits and misses. */
corf_status find_resident_rows(store_table *table, const uint64_t *keys, size_t count,
                               uint32_t **rows, size_t *missing);
corf_status find_rows(store_table *table, const uint64_t *keys, size_t count, uint32_t **rows,
                      size_t *missing);

/* The same as the first, but it gives only the guesses of index_guess_all(). */
corf_status guess_rows(store_table *table, const uint64_t *keys, size_t count, uint32_t **rows);

typedef enum change_needs {
    NEEDS_ROWS = 1,      /* it may create rows */
    NEEDS_ADMISSION = 2, /* but only those that are admitted */
    NEEDS_REMOVALS = 4,  /* it may remove rows */
    NEEDS_NO_BUDGET = 8,
} change_needs;

/* Gives the keys' rows, of which none is NO_ROW with NEEDS_ROWS, and opens their partitions if they
 * are needed. `lookup` may be NULL. Whatever this returns, call change_end() with the count of
 * records from before. */
corf_status change_begin(store_table *table, const uint64_t *keys, size_t count, unsigned needs,
                         store_lookup *lookup, uint32_t **rows);
void change_end(store_table *table, uint32_t first_new);

/* Finds or makes a partition's record, and readies it for a change. Returns NULL for lack of
 * memory, which cannot happen if it exists. */
table_partition *open_partition(store_table *table, uint32_t number);

/* Call this before a stored row changes or goes, so that open snapshots can copy it. */
static inline void preserve_row(store_table *table, row_header *record)
{
    if (record->generation <= table->snapshots.guarded_generation &&
        !(record->flags & ROW_PLACEHOLDER))
        snapshots_preserve_row(&table->snapshots, record);
}

/* This is a record's first change since the last snapshot. */
static inline void enter_generation(store_table *table, row_header *record)
{
    store *store = table->store;
    preserve_row(table, record);
    if (store->snapshots.has_base)
        change_log_add(&table->snapshots.changes, &store->budget, record->key,
                       store->snapshots.generation, table->records.stored);
    record->generation = store->snapshots.generation;
}

/* Readies a row or a placeholder for a change. */
static inline void open_row(store_table *table, row_header *record)
{
    if (record->generation != table->store->snapshots.generation)
        enter_generation(table, record);
    record->flags |= ROW_DIRTY;
}

/* Removes a stored row. It takes the open partition of the key, if that has one. */
void remove_row(store_table *table, table_partition *partition, uint32_t row);

/* Removes the oldest row of an open partition, which is only in the tier. */
void evict_spilled_row(store_table *table, table_partition *partition);
