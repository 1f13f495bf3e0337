#include "kvstore/tier/spill.h"

#include "common/base/list.h"

enum {
    HEADROOM_SHARE = 16, /* spilling starts when less than this part of the budget is free */
    IDLE_BUFFER_SHARE = 12,
    WRITE_SHARE = 32, /* a write takes this part at most */
    MOST_WRITE_BYTES = 8 << 20,
    MOST_SWEEPS = 8,           /* after one call, while there is still room */
    MOST_SWEPT_ROWS = 1 << 20, /* that the hand passes in one sweep */
    FRUITLESS_ROUNDS = 4,      /* of the hand, after which no row can go */
    AHEAD = 16,
};

static void run_write_item(void *context, work_item *item)
{
    (void)context;
    tier_transfer *write = (tier_transfer *)item;
    corf_status status = transfer_write(write);
    if (status != CORF_OK)
        failure_keep(&write->failure, status);
}

corf_status spill_start(spiller *spiller, budget *budget, tier *tier, void (*wake)(void *context),
                        void *context)
{
    spiller->context = (tier_context){.tier = tier, .budget = budget};
    if (!tier)
        return CORF_OK;
    spiller->context.buffers = buffer_pool_new(budget->limit / IDLE_BUFFER_SHARE);
    if (!spiller->context.buffers || !replacement_init(&spiller->policy, budget))
        return fail_no_memory();
    spiller->fetcher.policy = &spiller->policy;
    spiller->compactor.context = &spiller->context;
    spiller->compactor.tables = &spiller->tables;
    TRY(transfer_queue_new("corf-fetch", fetch_run, wake, context, &spiller->fetcher.queue));
    TRY(transfer_queue_new("corf-compact", compactor_run, wake, context,
                           &spiller->compactor.queue));
    return transfer_queue_new("corf-spill", run_write_item, wake, context, &spiller->queue);
}

void spill_stop(spiller *spiller)
{
    fetch_stop(&spiller->fetcher);
    compactor_stop(&spiller->compactor);
    if (spiller->is_writing) {
        tier_transfer *write = (tier_transfer *)work_queue_collect(spiller->queue, true);
        if (write->failure.status == CORF_OK)
            spiller->context.tier->erase(spiller->context.tier, write->written.first_page);
        transfer_free(write);
    }
    work_queue_free(spiller->fetcher.queue);
    work_queue_free(spiller->compactor.queue);
    work_queue_free(spiller->queue);
    replacement_free(&spiller->policy);
    buffer_pool_free(spiller->context.buffers);
    slab_free(&spiller->tables.slab, NULL);
}

bool spill_add_table(spiller *spiller, cold_rows *cold)
{
    return !spiller->context.tier ||
           slab_list_push(&spiller->tables, cold, &spiller->context.budget->total);
}

/* Enters a written record in the log. Its row then goes, unless it was used meanwhile. */
static void confirm_row(spiller *spiller, tier_transfer *write, size_t place, uint64_t key)
{
    record_set *records = write->cold->records;
    row_log *log = &write->cold->disk->log;
    uint32_t row = index_find(&records->index, key);
    ASSERT(row != NO_ROW && record_at(records, row)->flags & ROW_SPILLING);
    row_header *record = record_at(records, row);
    if (write->failure.status == CORF_OK) {
        corf_status status = row_log_put(log, (log_entry){key, row_log_position(log, place)});
        if (status != CORF_OK)
            failure_keep(&write->failure, status);
    }
    record->flags &= ~ROW_SPILLING;
    if (write->failure.status != CORF_OK)
        record->flags |= ROW_DIRTY;
    else if (record->flags & ROW_SPILLED)
        cold_rows_count_garbage(write->cold);
    else
        record->flags |= ROW_SPILLED;
    if (!(record->flags & ROW_DIRTY) && !(*usage_at(records, row) & USAGE_RECENT)) {
        replacement_note_departure(&spiller->policy, write->cold, key);
        records_drop(records, row);
    }
}

static uint64_t written_key(const tier_transfer *write, size_t place)
{
    return transfer_record(write, write->order[place].value)->key;
}

static void finish_write(spiller *spiller, tier_transfer *write)
{
    cold_rows *cold = write->cold;
    if (write->failure.status == CORF_OK) {
        corf_status status =
            row_log_add_run(&cold->disk->log, write->written, cold->disk->compaction.rows);
        if (status != CORF_OK)
            failure_keep(&write->failure, status);
    }
    for (size_t i = 0; i < write->count; i++) {
        if (i + AHEAD < write->count) {
            index_prefetch(&cold->records->index, written_key(write, i + AHEAD));
            index_prefetch(&cold->disk->log.index, written_key(write, i + AHEAD));
        }
        if (i + AHEAD / 2 < write->count) {
            index_prefetch_rows(&cold->records->index, written_key(write, i + AHEAD / 2));
            index_prefetch_rows(&cold->disk->log.index, written_key(write, i + AHEAD / 2));
        }
        confirm_row(spiller, write, i, written_key(write, i));
    }
    spiller->is_writing = false;
    spiller->failure = write->failure;
    records_trim(cold->records);
    cold_rows_trim(cold);
    transfer_free(write);
    if (spiller->failure.status == CORF_OK)
        compactor_note_write(&spiller->compactor);
}

/* Drops a row, or adds it to the write, which is NULL if the tier takes none. Returns whether it
 * has done either. */
static bool take_row(spiller *spiller, cold_rows *cold, uint32_t row, tier_transfer *write)
{
    row_header *record = record_at(cold->records, row);
    if (record->flags & (ROW_FETCHING | ROW_SPILLING))
        return false;
    if ((record->flags & (ROW_DIRTY | ROW_PLACEHOLDER)) == ROW_DIRTY) {
        if (write) {
            transfer_add_row(write, record);
            record->flags = (record->flags & ROW_SPILLED) | ROW_SPILLING;
            *usage_at(cold->records, row) &= ~USAGE_RECENT;
        }
        return write != NULL;
    }
    if (!(record->flags & ROW_PLACEHOLDER))
        replacement_note_departure(&spiller->policy, cold, record->key);
    else if (record->flags & ROW_DIRTY && cold_rows_remove(cold, record->key) != CORF_OK)
        return false;
    records_drop(cold->records, row);
    return true;
}

typedef struct sweep_result {
    size_t passed, taken;
} sweep_result;

/* Moves the hand until so many rows are on their way out. If the tier takes no writes, every clean
 * row must go, however hot. */
static sweep_result take_rows(spiller *spiller, cold_rows *cold, size_t most, tier_transfer *write)
{
    record_set *records = cold->records;
    sweep_result result = {0};
    for (; spiller->hand.row < records->count && result.passed < MOST_SWEPT_ROWS &&
           result.taken < most;
         result.passed++) {
        uint32_t row = spiller->hand.row++;
        if (!write || !replacement_spares(records, row))
            result.taken += take_row(spiller, cold, row, write);
    }
    records_trim(records);
    return result;
}

static void submit(spiller *spiller, tier_transfer *write)
{
    spiller->is_writing = true;
    work_queue_submit(spiller->queue, &write->item);
}

/* Moves the hand on within its table, or to the next. */
static sweep_result sweep(spiller *spiller, bool may_write)
{
    ASSERT(!spiller->is_writing);
    cold_rows *cold = spiller->tables.items[spiller->hand.table];
    sweep_result result = {0};
    if (spiller->hand.row < cold->records->count && cold_rows_begin(cold) == CORF_OK) {
        replacement_cool(&spiller->policy, &spiller->tables);
        size_t most = transfer_capacity(cold, WRITE_SHARE, MOST_WRITE_BYTES, false);
        most = MIN(most, (size_t)cold->records->count);
        tier_transfer *write = may_write ? transfer_new(cold, most, 0) : NULL;
        result = take_rows(spiller, cold, most, write);
        if (write && write->count > 0)
            submit(spiller, write);
        else
            transfer_free(write);
    }
    if (result.passed == 0 || spiller->hand.row >= cold->records->count)
        spiller->hand = (clock_hand){.table = (spiller->hand.table + 1) % spiller->tables.count};
    return result;
}

static void collect(spiller *spiller, bool wait_for_write)
{
    fetch_collect(&spiller->fetcher, false);
    work_item *write =
        spiller->is_writing ? work_queue_collect(spiller->queue, wait_for_write) : NULL;
    if (write)
        finish_write(spiller, (tier_transfer *)write);
    compactor_poll(&spiller->compactor, false);
}

static size_t count_resident(const spiller *spiller)
{
    size_t count = 0;
    EACH (cold, &spiller->tables)
        count += (size_t)(*cold)->records->count + 1;
    return count;
}

/* Gives up when the hand has gone round often enough to find every row that can go. The
 * rows of a prefetch can go only once it has ended. */
static void get_within_budget(spiller *spiller)
{
    compactor_review(&spiller->compactor);
    size_t patience = FRUITLESS_ROUNDS * count_resident(spiller);
    bool may_write = true;
    for (size_t passed = 0; passed < patience && !budget_allows(spiller->context.budget, 0);) {
        uint64_t fetched = spiller->fetcher.completed;
        bool must_compact = !spiller->is_writing && compactor_holds_writes(&spiller->compactor);
        if (must_compact) {
            compactor_poll(&spiller->compactor, true);
        } else if (!spiller->is_writing) {
            sweep_result result = sweep(spiller, may_write);
            passed = result.taken > 0 ? 0 : passed + result.passed + 1;
        }
        bool has_written = spiller->is_writing;
        collect(spiller, true);
        if (has_written && spiller->failure.status != CORF_OK)
            may_write = false;
        if (passed >= patience)
            fetch_collect(&spiller->fetcher, true);
        if (spiller->fetcher.completed != fetched)
            passed = 0;
    }
}

void spill_make_room(spiller *spiller)
{
    if (spiller->tables.count == 0)
        return;
    const budget *budget = spiller->context.budget;
    collect(spiller, false);
    if (!budget_allows(budget, 0))
        get_within_budget(spiller);
    spiller->is_stuck = !budget_allows(budget, 0);
    /* After a failed write, try again only when over the budget. Each try wakes the store's thread,
     * which would try again at once. */
    if (spiller->is_stuck || spiller->failure.status != CORF_OK ||
        compactor_holds_writes(&spiller->compactor))
        return;
    uint64_t headroom = budget->limit / HEADROOM_SHARE;
    for (int i = 0; i < MOST_SWEEPS && !spiller->is_writing && !budget_allows(budget, headroom);
         i++)
        sweep(spiller, true);
}

corf_status spill_check_room(spiller *spiller, const record_set *records, const uint64_t *keys,
                             size_t count)
{
    if (spiller->is_stuck) {
        compactor_note_write(&spiller->compactor);
        spill_make_room(spiller);
    }
    if (!spiller->is_stuck || records_count_missing(records, keys, count) == 0)
        return CORF_OK;
    corf_status status = failure_raise(&spiller->failure);
    if (status == CORF_OK)
        status = failure_raise(&spiller->compactor.failure);
    return status != CORF_OK ? fail_within(status, "memory is full and rows cannot go to disk")
                             : budget_exceeded(spiller->context.budget);
}
