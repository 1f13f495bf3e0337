/* Taking a partition out of a store, a range of hashes at a time. Spilled rows are deleted where
 * they are, without coming back to memory. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/vector.h"
#include "kvstore/eviction.h"
#include "kvstore/tier.h"
#include "kvstore/view.h"
#include "kvstore/walk.h"

/* Work is counted in rows. */
enum { WORK_PER_CALL = 1024, WORK_PER_RANGE = 128, AHEAD = 16 };

static corf_status delete_records(store_table *table, char *records, size_t count)
{
    if (count == 0)
        return CORF_OK;
    tier_entry entries[WALK_MAX_SPILLED];
    for (size_t i = 0; i < count; i++)
        entries[i] = (tier_entry){.space = table->space,
                                  .number = hash_key(record_at(table, records, i)->key)};
    tier *tier = table->store->config.tier;
    return tier->write(tier, entries, count);
}

static void lose_row(store_table *table, partition *partition, row_header *header,
                     const float *floats)
{
    if (header->epoch <= table->guarded_epoch)
        views_preserve_row(table, header, floats);
    if (table->evicts)
        eviction_unlink(table, partition, node_of(table, header)->number);
    table_count_row(table, header->key, -1);
}

static corf_status forget_spilled(store_table *table, partition *partition, uint64_t first,
                                  uint64_t *last, size_t *work)
{
    char *records;
    size_t count;
    corf_status status = walk_scan(table, first, last, &records, &count);
    if (status == CORF_OK)
        status = delete_records(table, records, count);
    for (size_t i = 0; status == CORF_OK && i < count; i++) {
        row_header *record = record_at(table, records, i);
        if (walk_is_current(table, record))
            lose_row(table, partition, record, record_floats(table, record));
    }
    free(records);
    *work += count;
    return status;
}

static void forget_resident(store_table *table, partition *partition, uint32_t row)
{
    row_header *header = header_at(table, row);
    if (is_stored(table, row))
        lose_row(table, partition, header, floats_at(table, row));
    /* A write that is still out may put it in the tier after all, so a ghost stays to delete it. */
    if (header->flags & ROW_WRITING)
        header->flags = ROW_WRITING | ROW_GHOST | ROW_DIRTY;
    else
        table_drop(table, row);
}

static corf_status forget_range(store_table *table, partition *partition, uint64_t first,
                                uint64_t *last, size_t *work)
{
    uint32_t rows[SEGMENT_SLOTS];
    size_t listed = walk_narrow(table, first, last, rows);
    TRY(forget_spilled(table, partition, first, last, work));
    /* Dropping a row renumbers another, so they are known by their keys. */
    uint64_t keys[SEGMENT_SLOTS];
    size_t count = 0;
    for (size_t i = 0; i < listed; i++) {
        if (i + AHEAD < listed)
            prefetch_line(header_at(table, rows[i + AHEAD]));
        keys[count] = header_at(table, rows[i])->key;
        count += hash_key(keys[count]) >= first && hash_key(keys[count]) <= *last;
    }
    for (size_t i = 0; i < count; i++)
        forget_resident(table, partition, index_find(&table->index, keys[i]));
    table_trim(table);
    *work += count + WORK_PER_RANGE;
    return CORF_OK;
}

/* CORF_OK if the call's work is used up. */
static corf_status forget_rows(store_table *table, partition *partition, size_t *work)
{
    uint32_t partitions = table->store->config.partitions;
    uint64_t end = partition_last_hash(partition->number, partitions);
    while (store_partition_rows(table, partition->number) > 0 || partition->forget_from != 0) {
        if (*work >= WORK_PER_CALL)
            return CORF_OK;
        uint64_t first =
            MAX(partition->forget_from, partition_first_hash(partition->number, partitions));
        uint64_t last = end;
        uint64_t before = table->stored;
        TRY(forget_range(table, partition, first, &last, work));
        partition->forget_from = last == end ? 0 : last + 1;
        if (table->evicts)
            eviction_trim(table, 2 * (before - table->stored));
    }
    return CORF_DONE;
}

static corf_status forget_in_table(store_table *table, uint32_t number, size_t *work)
{
    if (store_partition_rows(table, number) == 0 && !partition_find(table, number))
        return CORF_DONE;
    partition *partition = partition_open(table, number);
    if (!partition)
        return fail_no_memory();
    partition->unlisted_epoch = table->store->epoch;
    corf_status status = forget_rows(table, partition, work);
    if (status == CORF_DONE)
        partition_reset(table, partition);
    return status;
}

corf_status store_forget(store *store, uint32_t partition)
{
    if (partition >= store->config.partitions)
        return fail(CORF_INVALID, "there is no partition %" PRIu32, partition);
    size_t work = 0;
    for (size_t i = 0; i < store->table_count; i++) {
        store_table *table = table_at(store, i);
        corf_status status = forget_in_table(table, partition, &work);
        if (status == CORF_OK)
            return status;
        if (status != CORF_DONE)
            return fail_within(status, "table \"%s\"", table->spec.name);
    }
    return CORF_DONE;
}

corf_status store_clear(store_table *table, uint32_t partition)
{
    if (partition >= table->store->config.partitions)
        return fail(CORF_INVALID, "there is no partition %" PRIu32, partition);
    store_finish(table->store);
    corf_status status = CORF_OK;
    while (status == CORF_OK)
        status = forget_in_table(table, partition, &(size_t){0});
    return status == CORF_DONE ? CORF_OK : fail_within(status, "table \"%s\"", table->spec.name);
}
