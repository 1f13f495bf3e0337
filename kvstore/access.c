#include "kvstore/access.h"

enum {
    SLICE_SHARE = 32,            /* with a tier, one call takes this part of the budget at a time */
    REMOVALS_SHARE = 32,         /* a table's logged removals may take this part */
    LEAST_REMOVALS_LIMIT = 4096, /* it may log this many, or as many as it has rows */
};

size_t slice_keys(const store_table *table)
{
    const budget *budget = &table->store->budget;
    return budget->has_tier ? MAX(budget->limit / SLICE_SHARE / row_cost(table), (size_t)1)
                            : SIZE_MAX;
}

corf_status guess_rows(store_table *table, const uint64_t *keys, size_t count, uint32_t **rows)
{
    store *store = table->store;
    ASSERT(!store->pending.table);
    if (count > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "%zu keys in one call; the limit is 2^28", count);
    if (store->found_rows.size > MIB)
        slab_trim(&store->found_rows, count * sizeof **rows, &store->budget.total);
    if (!slab_reserve(&store->found_rows, count * sizeof **rows, &store->budget.total))
        return fail_no_memory();
    *rows = store->found_rows.bytes;
    index_guess_all(&table->records.index, keys, count, *rows);
    return CORF_OK;
}

corf_status find_resident_rows(store_table *table, const uint64_t *keys, size_t count,
                               uint32_t **rows, size_t *missing)
{
    TRY(guess_rows(table, keys, count, rows));
    *missing = index_correct_all(&table->records.index, keys, count, *rows, table->records.count);
    return CORF_OK;
}

static corf_status fetch_rows(store_table *table, const uint64_t *keys, size_t count,
                              uint32_t **rows, size_t *missing)
{
    TRY(find_resident_rows(table, keys, count, rows, missing));
    if (!table->records.has_spilled)
        return CORF_OK;
    *missing = 0;
    return fetch_now(&table->store->spiller.fetcher, &table->cold, keys, count, *rows);
}

corf_status find_rows(store_table *table, const uint64_t *keys, size_t count, uint32_t **rows,
                      size_t *missing)
{
    TRY(fetch_rows(table, keys, count, rows, missing));
    tier *tier = table->store->tier;
    if (tier) {
        size_t misses = replacement_note_pull(&table->records, *rows, count);
        tier->hits += count - misses;
        tier->misses += misses;
    }
    return CORF_OK;
}

/* Returns NULL if the lookup does not fit. `*missing` of its rows are NO_ROW, though such a key may
 * have got a row since the pull. */
static uint32_t *use_lookup(store_table *table, store_lookup *lookup, const uint64_t *keys,
                            size_t count, size_t *missing)
{
    if (!lookup || lookup->table_id != table->id || lookup->count != count)
        return NULL;
    const record_set *records = &table->records;
    ASSERT(!records->has_spilled);
    lookup->count = 0;
    *missing = 0;
    /* Where some rows have moved, most numbers are still a good guess. */
    if (lookup->drops != records->drops)
        *missing = index_correct_all(&records->index, keys, count, lookup->rows, records->count);
    else
        for (size_t i = 0; i < count; i++)
            *missing += lookup->rows[i] == NO_ROW;
    return lookup->rows;
}

/* With a tier, room is made afterwards instead. */
static corf_status check_growth(const store_table *table, size_t new_rows)
{
    budget *budget = &table->store->budget;
    const record_set *records = &table->records;
    if (!budget->has_tier && new_rows > 0) {
        size_t size = (records->count + new_rows) * records->record_bytes;
        size_t growth = slab_growth(&records->array, size) + new_rows * table->row_overhead;
        TRY(budget_check(budget, growth, budget->is_restoring));
    }
    return budget_spend_allowance(budget, new_rows * row_cost(table));
}

table_partition *open_partition(store_table *table, uint32_t number)
{
    uint32_t generation = table->store->snapshots.generation;
    table_partition *partition = partition_find(&table->partitions, number);
    if (partition && partition->generation == generation)
        return partition;
    snapshots_preserve_partition(&table->snapshots, number);
    return partition_stamp(&table->partitions, number, generation);
}

static corf_status open_partitions(store_table *table, const uint64_t *keys, size_t count)
{
    uint32_t previous = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        uint32_t number = partition_of_key(keys[i], table->partitions.count);
        if (number != previous && !open_partition(table, number))
            return fail_no_memory();
        previous = number;
    }
    return CORF_OK;
}

static corf_status reserve_frequencies(store_table *table, const uint64_t *keys, size_t count,
                                       const uint32_t *rows)
{
    const partition_map *partitions = &table->partitions;
    /* A stored row may be evicted before its key's turn comes. */
    for (size_t i = 0; i < count; i++)
        if (table->evicts || !row_is_stored(&table->records, rows[i]))
            frequency_expect(&partition_for_key(partitions, keys[i])->filter);
    bool has_room = true;
    for (size_t i = 0; i < partitions->list.count; i++)
        if (partitions->list.items[i]->filter.expected > 0)
            has_room &= frequency_reserve(&partitions->list.items[i]->filter, &table->account);
    return has_room ? CORF_OK : fail_no_memory();
}

corf_status change_begin(store_table *table, const uint64_t *keys, size_t count, unsigned needs,
                         store_lookup *lookup, uint32_t **rows)
{
    size_t missing;
    *rows = needs & NEEDS_ROWS ? use_lookup(table, lookup, keys, count, &missing) : NULL;
    if (!*rows)
        TRY(fetch_rows(table, keys, count, rows, &missing));
    if (table->store->tier)
        replacement_note_write(&table->records, *rows, count);
    if (needs & NEEDS_ROWS && !(needs & NEEDS_NO_BUDGET))
        TRY(check_growth(table, missing));
    if (needs & NEEDS_ROWS && missing > 0)
        TRY(records_add_placeholders(&table->records, keys, count, *rows));
    if (table->admits || table->evicts ||
        (needs & NEEDS_REMOVALS && table->store->snapshots.has_base))
        TRY(open_partitions(table, keys, count));
    if (needs & NEEDS_ROWS && table->evicts && !table->records.keeps_ages)
        TRY(lru_reserve(&table->lru, count));
    if (needs & NEEDS_ADMISSION && table->spec.options.admit_after > 1)
        TRY(reserve_frequencies(table, keys, count, *rows));
    return CORF_OK;
}

void change_end(store_table *table, uint32_t first_new)
{
    ASSERT(!table->store->pending.table);
    ASSERT(!table->evicts || table->records.keeps_ages ||
           table->lru.count >= table->records.stored);
    records_compact(&table->records, first_new);
    spill_make_room(&table->store->spiller);
}

static void log_removal(store_table *table, table_partition *partition, uint64_t key)
{
    const store *store = table->store;
    if (!store->snapshots.has_base)
        return;
    /* Past that many, the whole partition is the smaller delta. */
    uint64_t limit = MAX(table->records.stored, (uint64_t)LEAST_REMOVALS_LIMIT);
    if (store->budget.limit != 0)
        limit = MIN(limit, store->budget.limit / REMOVALS_SHARE / sizeof(logged_removal) + 1);
    partition_log_removal(&table->partitions, partition, key, limit);
}

void remove_row(store_table *table, table_partition *partition, uint32_t row)
{
    row_header *record = record_at(&table->records, row);
    open_row(table, record);
    records_remove(&table->records, row);
    if (table->evicts)
        partition_forget_row(partition, &table->lru, record);
    log_removal(table, partition, record->key);
}

void evict_spilled_row(store_table *table, table_partition *partition)
{
    uint64_t key = lru_queue_oldest(&partition->queue).key;
    snapshots_preserve_spilled(&table->snapshots, key);
    records_count_row(&table->records, key, -1);
    lru_queue_evict(&partition->queue);
    log_removal(table, partition, key);
    cold_rows_count_garbage(&table->cold);
}
