#include "kvstore/budget.h"

#include "kvstore/eviction.h"
#include "kvstore/spill.h"

enum { INDEX_BYTES = 13, SLICES = 32, GRACE = 10 };

uint64_t store_memory(const store *store)
{
    return store->account.bytes + store->reserved;
}

bool budget_allows(const store *store, uint64_t bytes)
{
    return store->config.budget == 0 || store_memory(store) + bytes <= store->config.budget;
}

corf_status budget_exceeded(const store *store)
{
    return fail(
        CORF_LIMIT,
        "the memory budget is used up (%.1f MiB for this server thread); raise --memory%s",
        (double)store->config.budget / MIB,
        store->spill ? "" : ", add servers, or give --data-dir so that cold rows can go to disk");
}

/* What a row takes beside its record. */
static size_t overhead(const store_table *table)
{
    return INDEX_BYTES + (table->evicts ? sizeof(node) : 0) + (table->admits ? SIGHTING_BYTES : 0);
}

static size_t row_cost(const store_table *table)
{
    return table->record_bytes + overhead(table);
}

size_t budget_slice(const store_table *table)
{
    if (!table->store->spill)
        return SIZE_MAX;
    size_t keys = table->store->config.budget / SLICES / row_cost(table);
    return MAX(keys, (size_t)1);
}

static uint64_t growth(const store_table *table, size_t new_rows)
{
    size_t count = table->count + new_rows;
    return slab_growth(&table->records, count * table->record_bytes) + new_rows * overhead(table);
}

corf_status budget_check_growth(const store_table *table, size_t new_rows)
{
    const store *store = table->store;
    if (store->spill || new_rows == 0 || budget_allows(store, growth(table, new_rows)))
        return CORF_OK;
    return budget_exceeded(store);
}

corf_status budget_check_spilling(store_table *table, const uint64_t *keys, size_t count)
{
    store *store = table->store;
    if (store->spill && store->spill->stuck)
        spill_settle(store);
    if (!store->spill || !store->spill->stuck)
        return CORF_OK;
    for (size_t i = 0; i < count; i++)
        if (!is_stored(table, index_find(&table->index, keys[i])))
            return spill_explain(store);
    return CORF_OK;
}

/* Adds to `*needed` what the keys' new rows will take. */
static corf_status find_room(store_table *table, const uint64_t *keys, size_t count,
                             uint64_t *needed)
{
    store *store = table->store;
    uint64_t budget = store->config.budget;
    if (store->spill) {
        TRY(budget_check_spilling(table, keys, count));
        return store->reserved + *needed <= budget / 2 ? CORF_OK : budget_exceeded(store);
    }
    uint32_t *rows;
    size_t missing;
    TRY(table_find_resident(table, keys, count, &rows, &missing));
    *needed += missing * row_cost(table);
    /* The rows of a full store must still be able to train. */
    uint64_t grace = missing == 0 ? budget / GRACE : 0;
    return store_memory(store) + *needed <= budget + grace ? CORF_OK : budget_exceeded(store);
}

corf_status store_reserve(store_table *table, const uint64_t *keys, size_t count,
                          size_t staged_bytes, uint64_t *room)
{
    store *store = table->store;
    *room = 0;
    if (store->config.budget == 0)
        return CORF_OK;
    uint64_t needed = staged_bytes;
    corf_status status = find_room(table, keys, count, &needed);
    if (status != CORF_OK)
        return fail_within(status, "table \"%s\"", table->spec.name);
    store->reserved += needed;
    *room = needed;
    spill_settle(store);
    return CORF_OK;
}

void store_release(store *store, uint64_t room)
{
    store->reserved -= room;
}
