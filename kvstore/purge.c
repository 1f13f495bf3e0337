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
        lru_remove(&table->lru, &partition->lru, record_link(&table->records, record)->node);
    records_count_row(&table->records, record->key, -1);
}

static corf_status purge_spilled(store_table *table, table_partition *partition,
                                 const walk_batch *batch)
{
    const cold_rows *cold = &table->cold;
    tier_entry deletes[WALK_MOST_SPILLED];
    for (size_t i = 0; i < batch->spilled_count; i++) {
        uint64_t key = record_in(cold->records, batch->spilled, i)->key;
        deletes[i] = cold_rows_entry(cold, hash_key(key), NULL);
    }
    if (batch->spilled_count > 0)
        TRY(cold->tier->write(cold->tier, deletes, batch->spilled_count));
    for (size_t i = 0; i < batch->spilled_count; i++) {
        row_header *record = record_in(cold->records, batch->spilled, i);
        if (cold_rows_is_current(cold, record))
            discard_row(table, partition, record);
    }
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

/* Gives back up to `most` free LRU nodes, as far as those at the array's end can be moved. */
static void release_nodes(store_table *table, size_t most)
{
    lru *lru = &table->lru;
    for (; most > 0 && lru->free.newest; most--) {
        uint64_t key = lru_node_at(lru, lru->count)->key;
        if (!lru_release_last(lru, &partition_for_key(&table->partitions, key)->lru))
            break;
    }
    lru_trim(lru);
}

static corf_status purge_next_range(store_table *table, table_partition *partition, size_t *work)
{
    hash_range whole = partition_range(partition->number, table->partitions.count);
    hash_range range = {MAX(partition->purge_cursor, whole.first), whole.last};
    uint64_t old_stored = table->records.stored;
    walk_batch batch;
    corf_status status = walk_list(&table->cold, &range, &batch);
    if (status == CORF_OK)
        status = purge_spilled(table, partition, &batch);
    free(batch.spilled);
    TRY(status);
    purge_resident(table, partition, &batch);
    *work += batch.spilled_count + batch.row_count + WORK_PER_RANGE;
    partition_note_purge(partition, range.last == whole.last ? 0 : range.last + 1);
    if (table->evicts)
        release_nodes(table, 2 * (old_stored - table->records.stored));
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
    while (records_in_partition(records, number) > 0 || partition->purge_cursor != 0) {
        if (*work >= WORK_PER_CALL)
            return CORF_OK;
        TRY(in_table(table, purge_next_range(table, partition, work)));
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
