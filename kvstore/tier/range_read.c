#include "kvstore/tier/range_read.h"

enum { READ_SHARE = 16, MOST_READ_BYTES = 32 << 20 };

size_t range_read_capacity(const cold_rows *cold)
{
    /* A plan is only about as large as it is asked to be. */
    size_t records = transfer_capacity(cold, READ_SHARE, MOST_READ_BYTES, true);
    return records - records / 8;
}

/* Lowers range->last until the log and the sorted rows have about `most` records there together,
 * and keeps those entries. */
static corf_status list_entries(const cold_rows *cold, size_t most, range_read *read)
{
    hashed_item *items = malloc((most + SEGMENT_ROWS) * sizeof *items);
    if (!items)
        return fail_no_memory();
    sorted_rows_list(&cold->disk->sorted, &read->range, most, NULL);
    size_t count = row_log_list(&cold->disk->log, &read->range, most, items);
    size_t total = count + sorted_rows_list(&cold->disk->sorted, &read->range, SIZE_MAX, NULL).rows;
    if (total > most && count > 1) {
        count = MAX(count * most / total, (size_t)1);
        read->range.last = items[count].hash - 1;
    }
    read->entries = malloc((count + 1) * sizeof *read->entries);
    for (size_t i = 0; read->entries && i < count; i++)
        read->entries[read->entry_count++] = cold->disk->log.entries.items[items[i].value];
    free(items);
    return read->entries ? CORF_OK : fail_no_memory();
}

corf_status range_read_plan(cold_rows *cold, hash_range range, size_t most, range_read *read)
{
    *read = (range_read){.range = range};
    TRY(list_entries(cold, most, read));
    page_count sorted = sorted_rows_list(&cold->disk->sorted, &read->range, SIZE_MAX, NULL);
    tier_transfer *transfer = read->transfer =
        transfer_new(cold, read->entry_count + sorted.rows, read->entry_count + sorted.pages);
    if (!transfer)
        return fail_no_memory();
    for (size_t i = 0; i < read->entry_count; i++)
        if (read->entries[i].position != TOMBSTONE)
            transfer_add_read(transfer, row_log_locate(&cold->disk->log, read->entries[i]));
    page_read *pages = transfer->reads + transfer->read_count;
    sorted_rows_list(&cold->disk->sorted, &read->range, SIZE_MAX, pages);
    for (size_t i = 0; i < sorted.pages; i++)
        transfer_add_read(transfer, pages[i]);
    return CORF_OK;
}

/* The first slots have the log's records, and the rest have the sorted rows. */
static void merge(range_read *read)
{
    tier_transfer *transfer = read->transfer;
    size_t logged = 0;
    size_t slot = 0;
    for (size_t i = 0; i < read->entry_count; i++)
        slot += read->entries[i].position != TOMBSTONE;
    for (size_t i = 0; i <= read->entry_count; i++) {
        bool is_entry = i < read->entry_count;
        uint64_t bound = is_entry ? hash_key(read->entries[i].key) : read->range.last;
        for (; slot < transfer->count; slot++) {
            const row_header *record = transfer_record(transfer, slot);
            uint64_t hash = hash_key(record->key);
            if (hash > bound)
                break;
            if (!(record->flags & ROW_PLACEHOLDER) && !(is_entry && hash == bound))
                transfer->order[read->count++] = (hashed_item){hash, slot};
        }
        if (is_entry && read->entries[i].position != TOMBSTONE)
            transfer->order[read->count++] = (hashed_item){bound, logged++};
    }
}

corf_status range_read_run(range_read *read)
{
    ASSERT(read->count == 0);
    TRY(transfer_read(read->transfer));
    merge(read);
    return CORF_OK;
}

void range_read_free(range_read *read)
{
    transfer_free(read->transfer);
    free(read->entries);
    *read = (range_read){0};
}
