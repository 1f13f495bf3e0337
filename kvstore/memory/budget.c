#include "kvstore/budget.h"

#include <assert.h>

#include "kvstore/eviction.h"
#include "kvstore/spill.h"

enum { INDEX_BYTES = 13, SLICES = 32, GRACE = 10, AMPLE = 1024 };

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

uint64_t store_room(const store *store)
{
    uint64_t budget = store->config.budget;
    uint64_t lasting = store_memory(store) - store->backlog_bytes;
    return budget == 0 || store->spill ? UINT64_MAX : budget - MIN(lasting, budget);
}

uint64_t store_allow(store *store, uint64_t bytes)
{
    uint64_t left = store->allowance;
    store->allowance = bytes;
    return left;
}

static corf_status spend_allowance(const store_table *table, size_t new_rows)
{
    store *store = table->store;
    uint64_t bytes = new_rows * row_cost(table);
    if (bytes > store->allowance)
        return fail(CORF_LIMIT, "a server that holds a copy has no memory for new rows; raise its "
                                "--memory, add servers, or give it a --data-dir");
    store->allowance -= store->allowance != UINT64_MAX ? bytes : 0;
    return CORF_OK;
}

/* Rows that are in the tier count as missing. */
static size_t count_missing(const store_table *table, const uint64_t *keys, size_t count)
{
    size_t missing = 0;
    for (size_t i = 0; i < count; i++)
        missing += !is_stored(table, index_find(&table->index, keys[i]));
    return missing;
}

/* Looking keys up would slow every step, so that is left until it matters. */
static corf_status spend_allowance_on(const store_table *table, const uint64_t *keys, size_t count)
{
    bool is_ample = table->store->allowance / AMPLE >= count * row_cost(table);
    return spend_allowance(table, is_ample ? count : count_missing(table, keys, count));
}

corf_status budget_check_growth(const store_table *table, size_t new_rows)
{
    const store *store = table->store;
    if (store->spill || new_rows == 0 || budget_allows(store, growth(table, new_rows)))
        return spend_allowance(table, new_rows);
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

uint64_t store_reserve_anyway(store_table *table, const uint64_t *keys, size_t count,
                              size_t staged_bytes)
{
    store *store = table->store;
    uint64_t room = staged_bytes;
    if (store->config.budget == 0) {
        /* Looking the keys up would slow every step, for a figure that seldom matters. A dense
         * table was found to fit when it was made. */
        room = table->spec.dense ? 0 : count * row_cost(table);
    } else if (!store->spill) {
        room += count_missing(table, keys, count) * row_cost(table);
    }
    store->reserved += room;
    return room;
}

uint64_t store_recount(store_table *table, const uint64_t *keys, size_t count, uint64_t room)
{
    assert(table->store->config.budget == 0);
    uint64_t exact = table->spec.dense ? 0 : count_missing(table, keys, count) * row_cost(table);
    table->store->reserved += exact - room;
    return exact;
}

uint64_t store_reserved(const store *store)
{
    return store->reserved;
}

corf_status store_reserve(store_table *table, const uint64_t *keys, size_t count,
                          size_t staged_bytes, uint64_t *room)
{
    store *store = table->store;
    *room = 0;
    uint64_t needed = staged_bytes;
    corf_status status =
        store->config.budget != 0 ? find_room(table, keys, count, &needed) : CORF_OK;
    if (status == CORF_OK)
        status = spend_allowance_on(table, keys, count);
    if (status != CORF_OK)
        return fail_within(status, "table \"%s\"", table->spec.name);
    if (store->config.budget == 0) {
        *room = store_reserve_anyway(table, keys, count, staged_bytes);
        return CORF_OK;
    }
    store->reserved += needed;
    *room = needed;
    spill_settle(store);
    return CORF_OK;
}

void store_release(store *store, uint64_t room)
{
    store->reserved -= room;
}
