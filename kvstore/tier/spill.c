#include "kvstore/tier/spill.h"

#include <string.h>

enum {
    HEADROOM_SHARE = 16, /* spilling starts when less than this part of the budget is free */
    FILTER_SHARE = 16,   /* the Bloom filter takes this part */
    WRITE_SHARE = 64,    /* a write carries this part */
    MOST_WRITE_BYTES = 1 << 20,
    MOST_SWEEPS = 8,           /* after one call, while there is still room */
    MOST_SWEPT_ROWS = 1 << 16, /* that the hand passes in one sweep */
};

corf_status spill_start(spiller *spiller, budget *budget, void (*wake)(void *context),
                        void *context)
{
    ASSERT(budget->has_tier);
    spiller->budget = budget;
    size_t size = MIN(budget->limit / FILTER_SHARE / sizeof(uint64_t) + 1, (uint64_t)UINT32_MAX);
    uint64_t *words = account_allocate(&budget->total, size * sizeof *words);
    if (!words)
        return fail_no_memory();
    spiller->fetcher = (fetcher){.spilled = {words, size}};
    TRY(transfer_queue_new(wake, context, &spiller->fetcher.queue));
    return transfer_queue_new(wake, context, &spiller->queue);
}

void spill_stop(spiller *spiller)
{
    transfer_queue_free(spiller->fetcher.queue);
    transfer_queue_free(spiller->queue);
    free(spiller->fetcher.spilled.words);
    slab_free(&spiller->tables.slab, NULL);
}

bool spill_add_table(spiller *spiller, cold_rows *cold)
{
    return !spiller->budget || slab_list_push(&spiller->tables, cold, &spiller->budget->total);
}

/* Adds a dirty record to the write. A placeholder deletes what the tier has for its key. */
static void write_back(spiller *spiller, tier_transfer *write, row_header *record)
{
    const record_set *records = write->cold->records;
    char *copy = transfer_add(write, record->key, record->flags & ROW_PLACEHOLDER);
    if (copy) {
        bloom_add(&spiller->fetcher.spilled, cold_rows_hash(write->cold, record->key));
        memset(copy + records->record_bytes - sizeof(float), 0, sizeof(float)); /* the padding */
        memcpy(copy, record, records->header_bytes + records->row_bytes);
    }
    record->flags = (record->flags & ~ROW_DIRTY) | ROW_SPILLING;
}

/* Drops the rows that the tier now has, unless they were used or changed meanwhile. */
static void finish_write(spiller *spiller, tier_transfer *write)
{
    ASSERT(write->is_write);
    record_set *records = write->cold->records;
    spiller->is_writing = false;
    spiller->failure = write->failure;
    for (size_t i = 0; i < write->count; i++) {
        uint32_t row = index_find(&records->index, write->keys[i]);
        if (row == NO_ROW || !(record_at(records, row)->flags & ROW_SPILLING))
            continue;
        row_header *record = record_at(records, row);
        record->flags &= ~ROW_SPILLING;
        if (write->failure.status != CORF_OK)
            record->flags |= ROW_DIRTY;
        if (!(record->flags & (ROW_DIRTY | ROW_REFERENCED)))
            records_drop(records, row);
    }
    records_trim(records);
    transfer_free(write);
}

/* Moves the hand until a write's worth of rows is on its way out. Returns the rows it passed. */
static size_t choose_victims(spiller *spiller, tier_transfer *write, bool may_write)
{
    record_set *records = write->cold->records;
    /* Deletes go before any row. Otherwise one could delete a new row of the same key. */
    uint64_t key;
    while (may_write && write->count < write->capacity && cold_rows_take_delete(write->cold, &key))
        transfer_add(write, key, true);
    size_t passed = 0;
    for (size_t dropped = 0; spiller->hand_row < records->count && passed < MOST_SWEPT_ROWS &&
                             write->count + dropped < write->capacity;
         passed++) {
        uint32_t row = spiller->hand_row++;
        row_header *record = record_at(records, row);
        if (record->flags & (ROW_REFERENCED | ROW_FETCHING | ROW_SPILLING)) {
            record->flags &= ~ROW_REFERENCED;
        } else if (!(record->flags & ROW_DIRTY)) {
            records_drop(records, row);
            dropped++;
        } else if (may_write) {
            write_back(spiller, write, record);
        }
    }
    records_trim(records);
    return passed;
}

/* Moves the hand on within its table, or to the next. Returns 1 + the rows that it passed. */
static size_t sweep(spiller *spiller, bool may_write)
{
    ASSERT(!spiller->is_writing);
    cold_rows *cold = spiller->tables.items[spiller->hand_table];
    size_t bytes = MIN(spiller->budget->limit / WRITE_SHARE, (uint64_t)MOST_WRITE_BYTES);
    tier_transfer *write = NULL;
    if (cold->records->count > 0 || cold->deletes.count > 0)
        write = transfer_new(cold, bytes / cold->records->record_bytes + 1, true, 0);
    size_t passed = write ? choose_victims(spiller, write, may_write) : 0;
    if (!write || spiller->hand_row >= cold->records->count) {
        spiller->hand_table = (spiller->hand_table + 1) % spiller->tables.count;
        spiller->hand_row = 0;
    }
    if (write && write->count > 0) {
        records_note_spill(cold->records);
        spiller->is_writing = true;
        work_queue_submit(spiller->queue, &write->item);
    } else if (write) {
        transfer_free(write);
    }
    return passed + 1;
}

static void collect(spiller *spiller, bool wait_for_write)
{
    fetch_collect(&spiller->fetcher);
    work_item *write =
        spiller->is_writing ? work_queue_collect(spiller->queue, wait_for_write) : NULL;
    if (write)
        finish_write(spiller, (tier_transfer *)write);
}

/* Gives up when the hand has gone round often enough to find every row that can go. */
static void get_within_budget(spiller *spiller)
{
    ASSERT(spiller->hand_table < spiller->tables.count);
    size_t most_passed = 0;
    for (size_t i = 0; i < spiller->tables.count; i++)
        most_passed += 3 * ((size_t)spiller->tables.items[i]->records->count + 1);
    bool may_write = true;
    for (size_t passed = 0; passed < most_passed && !budget_allows(spiller->budget, 0);) {
        if (!spiller->is_writing)
            passed += sweep(spiller, may_write);
        bool has_written = spiller->is_writing;
        collect(spiller, true);
        if (has_written && spiller->failure.status != CORF_OK)
            may_write = false;
    }
}

void spill_make_room(spiller *spiller)
{
    if (spiller->tables.count == 0)
        return;
    const budget *budget = spiller->budget;
    collect(spiller, false);
    if (!budget_allows(budget, 0))
        get_within_budget(spiller);
    spiller->is_stuck = !budget_allows(budget, 0);
    /* After a failed write, try again only when over the budget. Each try wakes the store's thread,
     * which would try again at once. */
    if (spiller->is_stuck || spiller->failure.status != CORF_OK)
        return;
    uint64_t headroom = budget->limit / HEADROOM_SHARE;
    for (int i = 0; i < MOST_SWEEPS && !spiller->is_writing && !budget_allows(budget, headroom);
         i++)
        sweep(spiller, true);
}

corf_status spill_check_room(spiller *spiller, const record_set *records, const uint64_t *keys,
                             size_t count)
{
    if (spiller->is_stuck)
        spill_make_room(spiller);
    if (!spiller->is_stuck || records_count_missing(records, keys, count) == 0)
        return CORF_OK;
    corf_status status = failure_raise(&spiller->failure);
    return status != CORF_OK ? fail_within(status, "memory is full and rows cannot go to disk")
                             : budget_exceeded(spiller->budget);
}
