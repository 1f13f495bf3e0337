#include "kvstore/tier/fetch.h"

#include <string.h>

/* ON_DEMAND is the number of a read that the store's own thread does. */
enum { ON_DEMAND = 0, AHEAD = 16, PREFETCH_SHARE = 8 };

/* Returns what a placeholder has in `step` while it waits for this fetch. */
static uint32_t mark_of(uint64_t fetch)
{
    return fetch == ON_DEMAND ? 0 : (uint32_t)(fetch % UINT32_MAX) + 1;
}

/* Marks the records as wanted. Counts the keys that have none or wait for a prefetch, and in
 * `*waiting` the latter. */
static size_t count_unresolved(record_set *records, const uint32_t *rows, size_t count,
                               size_t *waiting)
{
    size_t absent = 0;
    *waiting = 0;
    for (size_t i = 0; i < count; i++) {
        absent += rows[i] == NO_ROW;
        if (rows[i] != NO_ROW) {
            replacement_note_wanted(records, rows[i]);
            *waiting += (record_at(records, rows[i])->flags & ROW_FETCHING) != 0;
        }
    }
    return absent + *waiting;
}

/* `order` lists so many keys with the numbers of their placeholders. */
static void locate_keys(const fetcher *fetcher, tier_transfer *read, size_t count)
{
    const cold_rows *cold = read->cold;
    const hashed_item *keys = read->order;
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            index_prefetch(&cold->disk->log.index, keys[i + AHEAD].hash);
        if (i + AHEAD / 2 < count) {
            index_prefetch_rows(&cold->disk->log.index, keys[i + AHEAD / 2].hash);
            sorted_rows_prefetch(&cold->disk->sorted, keys[i + AHEAD / 2].hash);
        }
        uint32_t row = (uint32_t)keys[i].value;
        page_read place;
        if (cold_rows_locate(cold, keys[i].hash, &place)) {
            replacement_note_fetch(fetcher->policy, cold, row);
            transfer_add_read(read, place);
        } else {
            record_at(cold->records, row)->flags = ROW_PLACEHOLDER;
        }
    }
}

/* Gives each key a record, and adds those that may be in the tier to `read`. A read on demand takes
 * over the keys that wait for a prefetch. A failure changes nothing. */
static corf_status plan_read(const fetcher *fetcher, tier_transfer *read, const uint64_t *keys,
                             size_t count, uint32_t *rows)
{
    record_set *records = read->cold->records;
    uint32_t first_new = records->count;
    corf_status status = records_add_placeholders(records, keys, count, rows);
    while (status != CORF_OK && records->count > first_new)
        records_drop(records, records->count - 1);
    TRY(status);
    /* The keys are listed first, so that the cache misses of locating them can overlap. */
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        row_header *record = record_at(records, rows[i]);
        if (record->flags & ROW_FETCHING
                ? read->fetch == ON_DEMAND && record->step != mark_of(ON_DEMAND)
                : rows[i] >= first_new) {
            record->flags |= ROW_FETCHING;
            record->step = mark_of(read->fetch);
            read->order[listed++] = (hashed_item){keys[i], rows[i]};
        }
    }
    locate_keys(fetcher, read, listed);
    return CORF_OK;
}

static void install(const cold_rows *cold, uint32_t row, row_header *fetched)
{
    row_header *placeholder = record_at(cold->records, row);
    if (fetched->flags & ROW_PLACEHOLDER || cold_rows_is_evicted(cold, fetched))
        placeholder->flags = ROW_PLACEHOLDER;
    else
        memcpy(placeholder, fetched, cold->records->record_bytes);
    replacement_note_wanted(cold->records, row);
}

static void finish_read(tier_transfer *read)
{
    record_set *records = read->cold->records;
    for (size_t i = 0; i < read->count; i++) {
        if (i + AHEAD < read->count)
            index_prefetch(&records->index, read->reads[i + AHEAD].key);
        if (i + AHEAD / 2 < read->count)
            index_prefetch_rows(&records->index, read->reads[i + AHEAD / 2].key);
        uint32_t row = index_find(&records->index, read->reads[i].key);
        row_header *record = row != NO_ROW ? record_at(records, row) : NULL;
        /* The key may have been read, changed and even spilled again since this read began. */
        if (!record || !(record->flags & ROW_FETCHING) || record->step != mark_of(read->fetch))
            continue;
        if (read->failure.status == CORF_OK)
            install(read->cold, row, transfer_record(read, i));
        else
            records_drop(records, row);
    }
    transfer_free(read);
}

/* Compaction may erase a page before a prefetch gets to it. Its rows are then read on demand. */
void fetch_run(void *context, work_item *item)
{
    (void)context;
    tier_transfer *read = (tier_transfer *)item;
    corf_status status = transfer_read(read);
    if (status != CORF_OK)
        failure_keep(&read->failure, status);
}

corf_status fetch_now(fetcher *fetcher, cold_rows *cold, const uint64_t *keys, size_t count,
                      uint32_t *rows)
{
    size_t waiting;
    size_t unresolved = count_unresolved(cold->records, rows, count, &waiting);
    if (unresolved == 0)
        return CORF_OK;
    tier_transfer *read = transfer_new(cold, unresolved, unresolved);
    if (!read)
        return fail_no_memory();
    corf_status status = plan_read(fetcher, read, keys, count, rows);
    if (read->count > 0) {
        fetch_run(NULL, &read->item);
        status = failure_raise(&read->failure);
    }
    finish_read(read);
    return status;
}

bool fetch_start(fetcher *fetcher, cold_rows *cold, const uint64_t *keys, size_t count,
                 uint32_t *rows, uint64_t *fetch)
{
    size_t waiting;
    size_t unresolved = count_unresolved(cold->records, rows, count, &waiting);
    size_t absent = unresolved - waiting;
    *fetch = fetcher->started;
    if (absent == 0 || fetcher->bytes > cold->context->budget->limit / PREFETCH_SHARE)
        return unresolved > 0;
    tier_transfer *read = transfer_new(cold, absent, absent);
    if (!read)
        return false;
    read->fetch = fetcher->started + 1;
    corf_status status = plan_read(fetcher, read, keys, count, rows);
    if (read->count > 0) {
        *fetch = ++fetcher->started;
        fetcher->bytes += read->memory->capacity;
        work_queue_submit(fetcher->queue, &read->item);
    } else {
        *fetch = waiting > 0 ? fetcher->started : 0;
        transfer_free(read);
    }
    return status == CORF_OK;
}

void fetch_collect(fetcher *fetcher, bool wait)
{
    for (; fetcher->completed < fetcher->started; wait = false) {
        tier_transfer *read = (tier_transfer *)work_queue_collect(fetcher->queue, wait);
        if (!read)
            break;
        ASSERT(read->fetch == fetcher->completed + 1);
        fetcher->completed = read->fetch;
        fetcher->bytes -= read->memory->capacity;
        finish_read(read);
    }
}

void fetch_stop(fetcher *fetcher)
{
    for (; fetcher->completed < fetcher->started; fetcher->completed++)
        transfer_free((tier_transfer *)work_queue_collect(fetcher->queue, true));
}
