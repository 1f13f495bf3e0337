#include "kvstore/purge.h"

#include <inttypes.h>

#include "kvstore/access.h"
#include "kvstore/tier/walk.h"
#include "kvstore/write.h"

/* Work is counted in rows. */
enum { WORK_PER_CALL = 1024, WORK_PER_RANGE = 128 };

/* Unlike remove_row(), this leaves no tombstone and logs nothing. */
static void discard_row(store_table *table, table_partition *partition, row_header *record)
{
    preserve_row(table, record);
    if (table->evicts)
        partition_forget_row(partition, &table->lru, record);
    records_count_row(&table->records, record->key, -1);
}

static corf_status purge_spilled(store_table *table, table_partition *partition,
                                 const range_read *spilled)
{
    cold_rows *cold = &table->cold;
    for (size_t i = 0; i < spilled->count; i++) {
        row_header *record = range_read_record(spilled, i);
        TRY(cold_rows_remove(cold, record->key));
        if (cold_rows_is_current(cold, record))
            discard_row(table, partition, record);
    }
    cold_rows_trim(cold);
    return CORF_OK;
}

static void purge_resident(store_table *table, table_partition *partition, const walk_batch *batch)
{
    record_set *records = &table->records;
    /* Dropping a record renumbers another, so they are known by their keys. */
    uint64_t keys[SEGMENT_ROWS];
    for (size_t i = 0; i < batch->row_count; i++)
        keys[i] = record_at(records, batch->rows[i])->key;
    for (size_t i = 0; i < batch->row_count; i++) {
        uint32_t row = index_find(&records->index, keys[i]);
        row_header *record = record_at(records, row);
        if (row_is_stored(records, row))
            discard_row(table, partition, record);
        /* A write that is still out may put it in the tier after all, so a tombstone stays. */
        if (record->flags & ROW_SPILLING)
            record->flags = ROW_SPILLING | ROW_PLACEHOLDER | ROW_DIRTY;
        else
            records_drop(records, row);
    }
    records_trim(records);
}

/* Gives back up to `most` free LRU nodes. */
static void release_nodes(store_table *table, size_t most)
{
    lru *lru = &table->lru;
    for (; most > 0 && lru->free.newest; most--) {
        uint64_t key = lru_node_at(lru, lru->count)->key;
        lru_release_last(lru, &partition_for_key(&table->partitions, key)->lru);
    }
    lru_trim(lru);
}

static corf_status purge_next_range(store_table *table, table_partition *partition, size_t *work)
{
    hash_range whole = partition_range(partition->number, table->partitions.count);
    hash_range range = {MAX(partition->purge_cursor, whole.first), whole.last};
    uint64_t old_stored = table->records.stored;
    walk_batch batch;
    corf_status status = walk_list(&table->cold, &range, WALK_LONG, &batch);
    if (status == CORF_OK)
        status = purge_spilled(table, partition, &batch.spilled);
    *work += batch.spilled.count;
    range_read_free(&batch.spilled);
    /* A row that stays for now may have lost its record on disk. */
    for (size_t i = 0; status != CORF_OK && table->records.has_spilled && i < batch.row_count; i++)
        record_at(&table->records, batch.rows[i])->flags |=
            row_is_stored(&table->records, batch.rows[i]) ? ROW_DIRTY : 0;
    TRY(status);
    purge_resident(table, partition, &batch);
    *work += batch.row_count + WORK_PER_RANGE;
    partition_note_purge(partition, range.last == whole.last ? 0 : range.last + 1);
    if (table->evicts && !table->records.keeps_ages)
        release_nodes(table, 2 * (old_stored - table->records.stored));
    spill_make_room(&table->store->spiller);
    return CORF_OK;
}

/* Returns CORF_OK if the call's work is used up first. */
static corf_status purge_table(store_table *table, uint32_t number, size_t *work)
{
    ASSERT(!table->store->pending.table);
    const record_set *records = &table->records;
    if (records_in_partition(records, number) == 0 && !partition_find(&table->partitions, number))
        return CORF_DONE;
    table_partition *partition = open_partition(table, number);
    if (!partition)
        return in_table(table, fail_no_memory());
    partition_note_purge(partition, partition->purge_cursor);
    /* Evicted rows may still be on disk, and would come back once the partition is reset. */
    bool has_evicted = partition->queue.evicted.sequence != 0;
    while (records_in_partition(records, number) > 0 || partition->purge_cursor != 0 ||
           has_evicted) {
        if (*work >= WORK_PER_CALL)
            return CORF_OK;
        TRY(in_table(table, purge_next_range(table, partition, work)));
        has_evicted = false;
    }
    ASSERT(!partition->lru.oldest);
    partition_reset(&table->partitions, partition);
    return CORF_DONE;
}

corf_status store_purge(store *store, uint32_t partition)
{
    if (partition >= store->partitions)
        return fail(CORF_INVALID, "there is no partition %" PRIu32, partition);
    size_t work = 0;
    corf_status status = CORF_DONE;
    for (size_t i = 0; status == CORF_DONE && i < store->tables.count; i++)
        status = purge_table(store->tables.items[i], partition, &work);
    return status;
}

corf_status store_clear(store_table *table, uint32_t partition)
{
    if (partition >= table->partitions.count)
        return fail(CORF_INVALID, "there is no partition %" PRIu32, partition);
    store_finish(table->store);
    corf_status status = CORF_OK;
    while (status == CORF_OK)
        status = purge_table(table, partition, &(size_t){0});
    return status == CORF_DONE ? CORF_OK : status;
}
