#include "kvstore/tier/cold_rows.h"

/* The compactor hears of garbage once it is this part of the table. */
enum { NEWS_SHARE = 256 };

corf_status cold_rows_begin(cold_rows *cold)
{
    record_set *records = cold->records;
    if (records->has_spilled)
        return CORF_OK;
    disk_rows *disk = cold->disk = account_allocate(records->account, sizeof *disk);
    if (!disk)
        return fail_no_memory();
    disk->number = cold->context->spilled_tables++;
    disk->format = page_format_of(cold->context->tier, records->record_bytes);
    disk->sorted = (sorted_rows){.format = &disk->format, .account = {.parent = records->account}};
    corf_status status = row_log_init(&disk->log, &disk->format, records->account);
    if (status == CORF_OK)
        records_note_spill(records);
    else
        cold_rows_free(cold);
    return status;
}

void cold_rows_free(cold_rows *cold)
{
    if (!cold->disk)
        return;
    row_log_free(&cold->disk->log);
    sorted_rows_free(&cold->disk->sorted);
    account_free(cold->records->account, cold->disk, sizeof *cold->disk);
    cold->disk = NULL;
}

bool cold_rows_locate(const cold_rows *cold, uint64_t key, page_read *read)
{
    ASSERT(cold->records->has_spilled);
    const log_entry *entry = row_log_find(&cold->disk->log, key);
    if (!entry)
        return sorted_rows_locate(&cold->disk->sorted, key, read);
    if (entry->position != TOMBSTONE)
        *read = row_log_locate(&cold->disk->log, *entry);
    return entry->position != TOMBSTONE;
}

void cold_rows_count_garbage(cold_rows *cold)
{
    cold->context->has_news |= ++cold->disk->garbage > cold->records->stored / NEWS_SHARE;
}

corf_status cold_rows_remove(cold_rows *cold, uint64_t key)
{
    if (!cold->records->has_spilled)
        return CORF_OK;
    const log_entry *entry = row_log_find(&cold->disk->log, key);
    bool is_sorted = sorted_rows_locate(&cold->disk->sorted, key, &(page_read){0});
    if (entry ? entry->position == TOMBSTONE : !is_sorted)
        return CORF_OK;
    /* A compaction that is running may be adding the row to the sorted ones. */
    if (is_sorted || cold->disk->compaction.is_running)
        TRY(row_log_put(&cold->disk->log, (log_entry){key, TOMBSTONE}));
    else
        row_log_forget(&cold->disk->log, *entry);
    cold_rows_count_garbage(cold);
    return CORF_OK;
}

void cold_rows_trim(cold_rows *cold)
{
    /* A compaction that is running may be reading a run that has died since it began. */
    if (cold->records->has_spilled && !cold->disk->compaction.is_running)
        row_log_trim(&cold->disk->log);
}

bool cold_rows_is_evicted(const cold_rows *cold, row_header *record)
{
    if (!cold->records->keeps_ages)
        return false;
    const table_partition *partition = partition_for_key(cold->partitions, record->key);
    return partition &&
           !lru_is_older(partition->queue.evicted, record_stamp(cold->records, record));
}

bool cold_rows_is_current(const cold_rows *cold, row_header *record)
{
    uint32_t row = index_find(&cold->records->index, record->key);
    bool is_superseded = row != NO_ROW && !(record_at(cold->records, row)->flags & ROW_FETCHING);
    return !is_superseded && !cold_rows_is_evicted(cold, record);
}
