#include "kvstore/tier/fetch.h"

#include <string.h>

/* ON_DEMAND is the number of a read that the store's own thread does. */
enum { ON_DEMAND = 0, AHEAD = 16 };

/* Returns what a placeholder has in `step` while it waits for this fetch. */
static uint32_t mark_of(uint64_t fetch)
{
    return fetch == ON_DEMAND ? 0 : (uint32_t)(fetch % UINT32_MAX) + 1;
}

/* Marks the records as referenced. Counts the keys that have none or wait for a prefetch, and in
 * `*waiting` the latter. */
static size_t count_unresolved(const record_set *records, const uint32_t *rows, size_t count,
                               size_t *waiting)
{
    size_t absent = 0;
    *waiting = 0;
    for (size_t i = 0; i < count; i++) {
        absent += rows[i] == NO_ROW;
        if (rows[i] != NO_ROW) {
            record_at(records, rows[i])->flags |= ROW_REFERENCED;
            *waiting += (record_at(records, rows[i])->flags & ROW_FETCHING) != 0;
        }
    }
    return absent + *waiting;
}

/* Gives each key a record, and adds those that may be in the tier to `read`. A read on demand takes
 * over the keys that wait for a prefetch. A failure changes nothing. */
static corf_status plan_read(const fetcher *fetcher, tier_transfer *read, const uint64_t *keys,
                             size_t count, uint32_t *rows)
{
    record_set *records = read->cold->records;
    ASSERT(records->has_spilled);
    uint32_t first_new = records->count;
    corf_status status = records_add_placeholders(records, keys, count, rows);
    while (status != CORF_OK && records->count > first_new)
        records_drop(records, records->count - 1);
    for (size_t i = 0; status == CORF_OK && i < count; i++) {
        row_header *record = record_at(records, rows[i]);
        bool needs_read =
            record->flags & ROW_FETCHING
                ? read->fetch == ON_DEMAND && record->step != mark_of(ON_DEMAND)
                : rows[i] >= first_new &&
                      bloom_may_have(&fetcher->spilled, cold_rows_hash(read->cold, keys[i]));
        record->flags |= ROW_REFERENCED;
        if (needs_read) {
            record->flags |= ROW_FETCHING;
            record->step = mark_of(read->fetch);
            transfer_add(read, keys[i], false);
        }
    }
    return status;
}

/* `fetched` is NULL if the tier has no record. One of an evicted row has to be deleted there. */
static void install(const cold_rows *cold, row_header *placeholder, row_header *fetched)
{
    if (fetched && !cold_rows_is_evicted(cold, fetched)) {
        memcpy(placeholder, fetched, cold->records->record_bytes);
        placeholder->flags = ROW_REFERENCED;
    } else {
        placeholder->flags = ROW_PLACEHOLDER | ROW_REFERENCED | (fetched ? ROW_DIRTY : 0);
    }
}

static void finish_read(tier_transfer *read)
{
    ASSERT(!read->is_write);
    record_set *records = read->cold->records;
    for (size_t i = 0; i < read->count; i++) {
        if (i + AHEAD < read->count)
            index_prefetch(&records->index, read->keys[i + AHEAD]);
        uint32_t row = index_find(&records->index, read->keys[i]);
        row_header *record = row != NO_ROW ? record_at(records, row) : NULL;
        /* The key may have been read, changed and even spilled again since this read began. */
        if (!record || !(record->flags & ROW_FETCHING) || record->step != mark_of(read->fetch))
            continue;
        if (read->failure.status == CORF_OK)
            install(read->cold, record, read->entries[i].value);
        else
            records_drop(records, row);
    }
    transfer_free(read);
}

corf_status fetch_now(fetcher *fetcher, cold_rows *cold, const uint64_t *keys, size_t count,
                      uint32_t *rows)
{
    size_t waiting;
    size_t unresolved = count_unresolved(cold->records, rows, count, &waiting);
    if (unresolved == 0)
        return CORF_OK;
    tier_transfer *read = transfer_new(cold, unresolved, false, ON_DEMAND);
    if (!read)
        return fail_no_memory();
    corf_status status = plan_read(fetcher, read, keys, count, rows);
    if (read->count > 0) {
        transfer_run(read);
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
    tier_transfer *read =
        unresolved > 0 ? transfer_new(cold, unresolved, false, fetcher->started + 1) : NULL;
    if (!read)
        return false;
    corf_status status = plan_read(fetcher, read, keys, count, rows);
    *fetch = waiting > 0 ? fetcher->started : 0;
    if (read->count > 0) {
        *fetch = ++fetcher->started;
        work_queue_submit(fetcher->queue, &read->item);
    } else {
        transfer_free(read);
    }
    return status == CORF_OK;
}

void fetch_collect(fetcher *fetcher)
{
    for (tier_transfer *read;
         (read = (tier_transfer *)work_queue_collect(fetcher->queue, false));) {
        ASSERT(read->fetch == fetcher->completed + 1);
        fetcher->completed = read->fetch;
        finish_read(read);
    }
}
