#include "kvstore/reservation.h"

#include "kvstore/access.h"
#include "kvstore/write.h"

/* An allowance is ample if it has room for so many pushes of only new rows. */
enum { AMPLE_PUSHES = 1024 };

uint64_t store_memory(const store *store)
{
    return store->budget.total.bytes;
}

uint64_t store_reserved(const store *store)
{
    return store->budget.reserved.bytes;
}

uint64_t store_room(const store *store)
{
    const budget *budget = &store->budget;
    uint64_t lasting = budget->total.bytes - budget->backlogs.bytes;
    return budget->limit == 0 || budget->has_tier ? UINT64_MAX
                                                  : budget->limit - MIN(lasting, budget->limit);
}

static uint64_t missing_bytes(const store_table *table, const uint64_t *keys, size_t count)
{
    return records_count_missing(&table->records, keys, count) * row_cost(table);
}

/* Looking the keys up would slow every step, for a number that seldom matters, so this counts them
 * all as new. A dense table was found to fit when it was made. */
static uint64_t room_without_budget(const store_table *table, size_t count)
{
    return table->spec.dense ? 0 : count * row_cost(table);
}

/* Adds to `*room` what the keys' new rows will take, and checks that all of it fits. */
static corf_status find_room(store_table *table, const uint64_t *keys, size_t count, uint64_t *room)
{
    const budget *budget = &table->store->budget;
    if (budget->has_tier) {
        TRY(spill_check_room(&table->store->spiller, &table->records, keys, count));
        return budget->reserved.bytes + *room <= budget->limit / 2 ? CORF_OK
                                                                   : budget_exceeded(budget);
    }
    store_finish(table->store);
    uint32_t *rows;
    size_t missing;
    TRY(find_resident_rows(table, keys, count, &rows, &missing));
    *room += missing * row_cost(table);
    return budget_check(budget, *room, missing == 0);
}

/* The keys are looked up only once the allowance is tight. Rows in the tier count as new. */
static corf_status spend_allowance(const store_table *table, const uint64_t *keys, size_t count)
{
    budget *budget = &table->store->budget;
    uint64_t most = count * row_cost(table);
    bool is_ample = budget->allowance / AMPLE_PUSHES >= most;
    return budget_spend_allowance(budget, is_ample ? most : missing_bytes(table, keys, count));
}

corf_status store_reserve(store_table *table, const uint64_t *keys, size_t count,
                          size_t staged_bytes, uint64_t *room)
{
    store *store = table->store;
    *room = 0;
    uint64_t needed = store->budget.limit != 0 ? staged_bytes : room_without_budget(table, count);
    if (store->budget.limit != 0)
        TRY(in_table(table, find_room(table, keys, count, &needed)));
    TRY(in_table(table, spend_allowance(table, keys, count)));
    account_add(&store->budget.reserved, needed);
    *room = needed;
    spill_make_room(&store->spiller);
    return CORF_OK;
}

void store_release(store *store, uint64_t room)
{
    account_subtract(&store->budget.reserved, room);
}

uint64_t store_reserve_anyway(store_table *table, const uint64_t *keys, size_t count,
                              size_t staged_bytes)
{
    budget *budget = &table->store->budget;
    uint64_t room = budget->limit != 0 ? staged_bytes : room_without_budget(table, count);
    if (budget->limit != 0 && !budget->has_tier)
        room += missing_bytes(table, keys, count);
    account_add(&budget->reserved, room);
    return room;
}

uint64_t store_recount(store_table *table, const uint64_t *keys, size_t count, uint64_t room)
{
    ASSERT(table->store->budget.limit == 0);
    uint64_t exact = table->spec.dense ? 0 : missing_bytes(table, keys, count);
    store_release(table->store, room);
    account_add(&table->store->budget.reserved, exact);
    return exact;
}

void store_set_restoring(store *store, bool is_restoring)
{
    budget_set_restoring(&store->budget, is_restoring);
}

uint64_t store_allow(store *store, uint64_t bytes)
{
    uint64_t left = store->budget.allowance;
    budget_set_allowance(&store->budget, bytes);
    return left;
}
