/* Bringing rows in from the tier. A ghost holds each key's place while it is being read. */
#include <string.h>

#include "kvstore/budget.h"
#include "kvstore/eviction.h"
#include "kvstore/spill.h"

/* The ticket of a read that the store's own thread is doing. */
enum { OWN_READ = 0 };

enum { FETCH_SLICES = 3 };

static uint32_t mark_of(uint64_t ticket)
{
    return ticket == OWN_READ ? 0 : (uint32_t)(ticket % UINT32_MAX) + 1;
}

static bool is_pending(const store_table *table, uint32_t row)
{
    return header_at(table, row)->flags & ROW_PENDING;
}

/* Marks the rows that are there as used, and counts the keys that lack one or wait for it. */
static size_t count_unsettled(store_table *table, const uint32_t *rows, size_t count,
                              size_t *pending)
{
    size_t absent = 0;
    *pending = 0;
    for (size_t i = 0; i < count; i++) {
        absent += rows[i] == NO_ROW;
        if (rows[i] != NO_ROW) {
            header_at(table, rows[i])->flags |= ROW_USED;
            *pending += is_pending(table, rows[i]);
        }
    }
    return absent + *pending;
}

/* Gives each key a place, and makes the shipment that reads those which may be in the tier; it may
 * be empty. The store's own read takes over the keys that wait for another. */
static corf_status prepare(store_table *table, const uint64_t *keys, size_t count, uint32_t *rows,
                           size_t unsettled, uint64_t ticket, shipment **made)
{
    shipment *shipment = shipment_new(table, unsettled, false);
    if (!shipment)
        return fail_no_memory();
    uint32_t first_new = table->count;
    corf_status status = table_add_ghosts(table, keys, count, rows);
    if (status != CORF_OK) {
        while (table->count > first_new)
            table_drop(table, table->count - 1);
        shipment_free(shipment);
        return status;
    }
    for (size_t i = 0; i < count; i++) {
        row_header *header = header_at(table, rows[i]);
        bool unread = is_pending(table, rows[i])
                          ? ticket == OWN_READ && header->step != mark_of(OWN_READ)
                          : rows[i] >= first_new && spill_may_hold(table, keys[i]);
        header->flags |= ROW_USED;
        if (unread) {
            header->flags |= ROW_PENDING;
            header->step = mark_of(ticket);
            shipment_add(shipment, keys[i]);
        }
    }
    shipment->ticket = ticket;
    *made = shipment;
    return CORF_OK;
}

static void install(store_table *table, uint32_t row, row_header *record)
{
    row_header *header = header_at(table, row);
    if (record && !eviction_has_dropped(table, record)) {
        memcpy(header, record, table->record_bytes);
        header->flags = ROW_USED;
    } else {
        header->flags = ROW_GHOST | ROW_USED | (record ? ROW_DIRTY : 0);
    }
}

static void unload(shipment *shipment)
{
    enum { AHEAD = 16 };
    store_table *table = shipment->table;
    for (size_t i = 0; i < shipment->errand.count; i++) {
        if (i + AHEAD < shipment->errand.count)
            index_prefetch(&table->index, shipment->keys[i + AHEAD]);
        uint32_t row = index_find(&table->index, shipment->keys[i]);
        /* The key may have been read, changed and even spilled again since this read began. */
        if (row == NO_ROW || !is_pending(table, row) ||
            header_at(table, row)->step != mark_of(shipment->ticket))
            continue;
        if (shipment->errand.failure.status == CORF_OK)
            install(table, row, shipment->errand.entries[i].value);
        else
            table_drop(table, row);
    }
    shipment_free(shipment);
}

corf_status fetch_now(store_table *table, const uint64_t *keys, size_t count, uint32_t *rows)
{
    size_t pending;
    size_t unsettled = count_unsettled(table, rows, count, &pending);
    if (unsettled == 0)
        return CORF_OK;
    shipment *shipment;
    TRY(prepare(table, keys, count, rows, unsettled, OWN_READ, &shipment));
    if (shipment->errand.count > 0)
        errand_run(&shipment->errand, table->store->config.tier);
    corf_status status = failure_raise(&shipment->errand.failure);
    unload(shipment);
    return status;
}

void fetch_finish(store *store, shipment *shipment)
{
    store->spill->fetched = shipment->ticket;
    unload(shipment);
}

uint64_t store_fetch(store_table *table, const uint64_t *keys, size_t count)
{
    store *store = table->store;
    spill *spill = store->spill;
    if (!table->spilled || spill->stuck)
        return 0;

    uint32_t *rows;
    size_t missing;
    if (table_find_resident(table, keys, count, &rows, &missing) != CORF_OK)
        return 0;
    /* More would push out the first of them before the request is served. */
    while (missing > FETCH_SLICES * budget_slice(table))
        missing -= rows[--count] == NO_ROW;
    size_t pending;
    size_t unsettled = count_unsettled(table, rows, count, &pending);
    shipment *shipment;
    if (unsettled == 0 ||
        prepare(table, keys, count, rows, unsettled, spill->tickets + 1, &shipment) != CORF_OK)
        return 0;
    uint64_t ticket = pending > 0 ? spill->tickets : 0;
    if (shipment->errand.count > 0) {
        ticket = ++spill->tickets;
        courier_send(spill->reader, &shipment->errand);
    } else {
        shipment_free(shipment);
    }
    spill_settle(store);
    return store_fetched(store, ticket) ? 0 : ticket;
}

bool store_fetched(const store *store, uint64_t ticket)
{
    return ticket == 0 || ticket <= store->spill->fetched;
}
