#include "kvstore/spill.h"

#include <stdlib.h>
#include <string.h>

#include "kvstore/budget.h"

enum {
    HEADROOM = 16,          /* spilling starts when less than this part of the budget is free */
    FILTER_SHARE = 16,      /* the filter takes this part */
    SHIPMENT_SHARE = 64,    /* a write carries this part of the budget */
    MAX_SHIPMENT = 1 << 20, /* bytes */
    MAX_SWEEPS = 8,         /* after one call, while there is still room */
    MAX_PASSED = 1 << 16,   /* rows that the hand passes in one sweep */
};

shipment *shipment_new(store_table *table, size_t capacity, bool writes)
{
    size_t bytes =
        sizeof(shipment) + capacity * (sizeof(tier_entry) + sizeof(uint64_t) + table->record_bytes);
    shipment *made = malloc(bytes);
    if (!made)
        return NULL;
    account_add(&table->store->account, bytes);
    *made = (shipment){.table = table, .capacity = capacity, .bytes = bytes};
    made->errand.writes = writes;
    made->errand.entries = (void *)(made + 1);
    made->keys = (void *)(made->errand.entries + capacity);
    made->records = (void *)(made->keys + capacity);
    return made;
}

void shipment_free(shipment *shipment)
{
    account_free(&shipment->table->store->account, shipment, shipment->bytes);
}

char *shipment_add(shipment *shipment, uint64_t key)
{
    size_t size = shipment->table->record_bytes;
    size_t at = shipment->errand.count++;
    char *record = shipment->records + at * size;
    shipment->keys[at] = key;
    shipment->errand.entries[at] =
        (tier_entry){shipment->table->space, (uint32_t)size, hash_key(key), record};
    return record;
}

static void add_deletion(shipment *shipment, uint64_t key)
{
    shipment_add(shipment, key);
    shipment->errand.entries[shipment->errand.count - 1].value = NULL;
}

/* Three bits of one word. */
static uint64_t *filter_place(const store_table *table, uint64_t key, uint64_t *bits)
{
    const spill *spill = table->store->spill;
    uint64_t hash = hash_key(hash_key(key) + table->space);
    *bits = UINT64_C(1) << (hash & 63) | UINT64_C(1) << (hash >> 6 & 63) |
            UINT64_C(1) << (hash >> 12 & 63);
    return spill->filter + ((hash >> 32) * spill->filter_words >> 32);
}

bool spill_may_hold(const store_table *table, uint64_t key)
{
    uint64_t bits;
    const uint64_t *word = filter_place(table, key, &bits);
    return (*word & bits) == bits;
}

corf_status spill_start(store *store)
{
    store->spill = calloc(1, sizeof *store->spill);
    if (!store->spill)
        return fail_no_memory();
    uint64_t words = store->config.budget / FILTER_SHARE / sizeof(uint64_t) + 1;
    store->spill->filter_words = MIN(words, (uint64_t)UINT32_MAX);
    store->spill->filter =
        account_allocate(&store->account, store->spill->filter_words * sizeof(uint64_t));
    if (!store->spill->filter)
        return fail_no_memory();
    store->spill->block_space = store->config.tier->new_space(store->config.tier);
    TRY(courier_new(&store->config, &store->spill->reader));
    return courier_new(&store->config, &store->spill->writer);
}

static void dismiss(courier *courier)
{
    for (errand *done; courier && (done = courier_collect(courier, true));)
        shipment_free((shipment *)done);
    courier_free(courier);
}

void spill_stop(store *store)
{
    if (!store->spill)
        return;
    dismiss(store->spill->reader);
    dismiss(store->spill->writer);
    free(store->spill->filter);
    free(store->spill);
}

void spill_doom(store_table *table, uint64_t key)
{
    /* A copy that is never deleted only wastes disk: its node is gone. */
    if (slab_reserve(&table->doomed, (table->doomed_count + 1) * sizeof key, &table->account))
        ((uint64_t *)table->doomed.bytes)[table->doomed_count++] = key;
}

/* They go before any row, or one could delete a new row of the same key. A key that is in memory
 * again will overwrite or delete the copy itself. */
static void add_doomed(shipment *shipment)
{
    store_table *table = shipment->table;
    while (table->doomed_count > 0 && shipment->errand.count < shipment->capacity) {
        uint64_t key = ((uint64_t *)table->doomed.bytes)[--table->doomed_count];
        if (index_find(&table->index, key) == NO_ROW)
            add_deletion(shipment, key);
    }
    slab_trim(&table->doomed, table->doomed_count * sizeof(uint64_t), &table->account);
}

static void add_row(shipment *shipment, uint32_t row)
{
    store_table *table = shipment->table;
    row_header *header = header_at(table, row);
    if (is_stored(table, row)) {
        uint64_t bits;
        uint64_t *word = filter_place(table, header->key, &bits);
        *word |= bits;
        char *record = shipment_add(shipment, header->key);
        memset(record + table->record_bytes - sizeof(float), 0, sizeof(float)); /* the padding */
        memcpy(record, header, table->header_bytes + table->row_bytes);
    } else {
        add_deletion(shipment, header->key);
    }
    header->flags = (header->flags & ~ROW_DIRTY) | ROW_WRITING;
}

static void finish_write(store *store, shipment *shipment)
{
    store_table *table = shipment->table;
    store->spill->writing = false;
    store->spill->failure = shipment->errand.failure;
    for (size_t i = 0; i < shipment->errand.count; i++) {
        uint32_t row = index_find(&table->index, shipment->keys[i]);
        if (row == NO_ROW || !(header_at(table, row)->flags & ROW_WRITING))
            continue;
        row_header *header = header_at(table, row);
        header->flags &= ~ROW_WRITING;
        if (shipment->errand.failure.status != CORF_OK)
            header->flags |= ROW_DIRTY;
        if (!(header->flags & (ROW_DIRTY | ROW_USED)))
            table_drop(table, row);
    }
    table_trim(table);
    shipment_free(shipment);
}

static shipment *begin_write(store_table *table)
{
    store *store = table->store;
    size_t bytes = MIN(store->config.budget / SHIPMENT_SHARE, (uint64_t)MAX_SHIPMENT);
    return shipment_new(table, bytes / table->record_bytes + 1, true);
}

static void send_write(shipment *shipment)
{
    store_table *table = shipment->table;
    store *store = table->store;
    if (shipment->errand.count == 0) {
        shipment_free(shipment);
        return;
    }
    table->spilled = true;
    store->spill->writing = true;
    courier_send(store->spill->writer, &shipment->errand);
}

/* Moves the hand on within its table, while no write is out. Returns the rows that it passed. */
static size_t sweep(store *store, bool may_write)
{
    spill *spill = store->spill;
    store_table *table = table_at(store, spill->hand_table);
    shipment *shipment = table->count > 0 || table->doomed_count > 0 ? begin_write(table) : NULL;
    size_t passed = 0;
    if (shipment) {
        if (may_write)
            add_doomed(shipment);
        size_t dropped = 0;
        for (; spill->hand_row < table->count && passed < MAX_PASSED &&
               shipment->errand.count + dropped < shipment->capacity;
             passed++) {
            uint32_t row = spill->hand_row++;
            row_header *header = header_at(table, row);
            if (header->flags & (ROW_USED | ROW_PENDING | ROW_WRITING)) {
                header->flags &= ~ROW_USED;
            } else if (!(header->flags & ROW_DIRTY)) {
                table_drop(table, row);
                dropped++;
            } else if (may_write) {
                add_row(shipment, row);
            }
        }
        table_trim(table);
        send_write(shipment);
    }
    if (!shipment || spill->hand_row >= table->count) {
        spill->hand_table = (spill->hand_table + 1) % store->table_count;
        spill->hand_row = 0;
    }
    return passed + 1;
}

static void collect(store *store, bool wait_for_write)
{
    spill *spill = store->spill;
    for (errand *done; (done = courier_collect(spill->reader, false));)
        fetch_finish(store, (shipment *)done);
    errand *done = spill->writing ? courier_collect(spill->writer, wait_for_write) : NULL;
    if (done)
        finish_write(store, (shipment *)done);
}

static size_t rows_in_memory(const store *store)
{
    size_t count = 0;
    for (size_t i = 0; i < store->table_count; i++)
        count += table_at(store, i)->count + 1;
    return count;
}

/* Gives up when the hand has gone round often enough to find every row that can go. */
static void get_within_budget(store *store)
{
    spill *spill = store->spill;
    bool may_write = true;
    size_t patience = 3 * rows_in_memory(store);
    for (size_t passed = 0; passed < patience && !budget_allows(store, 0);) {
        if (!spill->writing)
            passed += sweep(store, may_write);
        bool wrote = spill->writing;
        collect(store, true);
        if (wrote && spill->failure.status != CORF_OK)
            may_write = false;
    }
}

void spill_settle(store *store)
{
    spill *spill = store->spill;
    if (!spill || store->table_count == 0)
        return;
    collect(store, false);
    if (!budget_allows(store, 0))
        get_within_budget(store);
    spill->stuck = !budget_allows(store, 0);
    /* After a failure, only need tries again: each try wakes the store's thread. */
    if (spill->stuck || spill->failure.status != CORF_OK)
        return;
    uint64_t headroom = store->config.budget / HEADROOM;
    for (int sweeps = 0; sweeps < MAX_SWEEPS && !spill->writing && !budget_allows(store, headroom);
         sweeps++)
        sweep(store, true);
}

void store_poll(store *store)
{
    spill_settle(store);
}

corf_status spill_explain(const store *store)
{
    corf_status status = failure_raise(&store->spill->failure);
    return status != CORF_OK ? fail_within(status, "memory is full and rows cannot go to disk")
                             : budget_exceeded(store);
}
