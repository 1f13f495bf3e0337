#include "kvstore/load.h"

#include "kvstore/access.h"
#include "kvstore/eviction.h"
#include "kvstore/purge.h"
#include "kvstore/shrink.h"
#include "kvstore/write.h"

enum { LOAD_BATCH = 1024 };

static partition_counters counters_of(const parsed_chunk *chunk)
{
    partition_counters counters;
    ASSERT(chunk->record_bytes == sizeof counters);
    memcpy(&counters, chunk->records, sizeof counters);
    return counters;
}

static bool is_valid(const store_table *table, const parsed_chunk *chunk, size_t record)
{
    const table_spec *spec = &table->spec;
    chunk_kind kind = chunk->header.kind;
    if (kind == CHUNK_COUNTERS)
        return counters_of(chunk).sequence <= INT64_MAX;
    uint64_t word = chunk_word(chunk, record);
    if (!hash_range_has(chunk->range, kind == CHUNK_FREQUENCIES ? word : hash_key(word)))
        return false;
    if (kind == CHUNK_FREQUENCIES)
        return (word & FREQUENCY_COUNT) != 0 && spec->options.admit_after > 1;
    if (kind == CHUNK_ROWS && table->evicts) {
        uint64_t sequence = chunk_prefix(&table->snapshots.layout, chunk, record).sequence;
        return sequence != 0 && sequence <= INT64_MAX;
    }
    return !spec->dense || word - spec->first_key < spec->blocks;
}

/* Unlike a write, this leaves the partition's frequencies and its count of writes alone. */
static void load_row(store_table *table, row_header *record, const parsed_chunk *chunk,
                     size_t place)
{
    const chunk_layout *layout = &table->snapshots.layout;
    row_prefix prefix = chunk_prefix(layout, chunk, place);
    open_row(table, record);
    if (table->evicts)
        partition_load_row(&table->partitions, &table->lru, record,
                           (row_age){prefix.step, prefix.sequence});
    if (record->flags & ROW_PLACEHOLDER)
        records_store(&table->records, record);
    record->step = (uint32_t)MIN(prefix.step, (uint64_t)UINT32_MAX);
    const char *row = chunk_record(chunk, place) + layout->prefix_bytes;
    memcpy(record_body(&table->records, record), row, layout->row.bytes);
    row_updater_note_row(table->updater, record_body(&table->records, record));
    if (layout->click_bytes)
        memcpy(record_clicks(record), row + layout->row.bytes, 2 * sizeof(float));
}

/* `places` says which of the chunk's records has each key. */
static corf_status load_batch(store_table *table, const parsed_chunk *chunk, const uint64_t *keys,
                              const size_t *places, size_t count)
{
    bool removes = chunk->header.kind == CHUNK_REMOVALS;
    TRY(spill_check_room(&table->store->spiller, &table->records, keys, count));
    uint32_t first_new = table->records.count;
    uint32_t *rows;
    corf_status status =
        change_begin(table, keys, count, removes ? NEEDS_REMOVALS : NEEDS_ROWS, NULL, &rows);
    for (size_t i = 0; status == CORF_OK && i < count; i++) {
        if (!removes)
            load_row(table, record_at(&table->records, rows[i]), chunk, places[i]);
        else if (row_is_stored(&table->records, rows[i]))
            remove_row(table, partition_for_key(&table->partitions, keys[i]), rows[i]);
    }
    change_end(table, first_new);
    return status;
}

/* Loads rows or removals. */
static corf_status load_keys(store_table *table, const parsed_chunk *chunk, const bool *owned)
{
    uint64_t keys[LOAD_BATCH];
    size_t places[LOAD_BATCH];
    size_t most = MIN(slice_keys(table), (size_t)LOAD_BATCH);
    for (size_t place = 0; place < chunk->header.count;) {
        size_t count = 0;
        for (; place < chunk->header.count && count < most; place++) {
            keys[count] = chunk_word(chunk, place);
            if (mask_has(owned, partition_of_key(keys[count], table->partitions.count)))
                places[count++] = place;
        }
        if (count > 0)
            TRY(load_batch(table, chunk, keys, places, count));
    }
    return CORF_OK;
}

static corf_status load_frequencies(store_table *table, const parsed_chunk *chunk,
                                    const bool *owned)
{
    for (size_t i = 0; i < chunk->header.count; i++) {
        uint64_t entry = chunk_word(chunk, i);
        uint32_t number = partition_of_hash(entry, table->partitions.count);
        if (!mask_has(owned, number))
            continue;
        table_partition *partition = open_partition(table, number);
        if (!partition)
            return fail_no_memory();
        frequency_expect(&partition->filter);
        if (!frequency_reserve(&partition->filter, &table->account))
            return fail_no_memory();
        frequency_put(&partition->filter, entry);
    }
    change_end(table, table->records.count);
    return CORF_OK;
}

static corf_status clear_part(store_table *table, uint32_t number, hash_range range)
{
    TRY(store_remove_range(table, range));
    if (partition_find(&table->partitions, number))
        frequency_forget_range(&open_partition(table, number)->filter, range);
    return CORF_OK;
}

/* Loads a clear or counters into one of the partitions that the chunk's hashes now belong to. */
static corf_status load_overlap(store_table *table, const parsed_chunk *chunk, uint32_t number)
{
    hash_range whole = partition_range(number, table->partitions.count);
    hash_range shared = {MAX(whole.first, chunk->range.first), MIN(whole.last, chunk->range.last)};
    bool is_whole = shared.first == whole.first && shared.last == whole.last;
    if (chunk->header.kind == CHUNK_CLEAR)
        return is_whole ? store_clear(table, number) : clear_part(table, number, shared);
    table_partition *partition = open_partition(table, number);
    if (!partition)
        return fail_no_memory();
    partition_load_counters(partition, counters_of(chunk));
    /* A store that has only advanced a partition's clock has no draws. Its chunk must not undo the
     * frequencies that the partition's owner saved. */
    if (counters_of(chunk).draws != 0)
        frequency_forget_range(&partition->filter, shared);
    return CORF_OK;
}

static corf_status load_chunk(store_table *table, const void *bytes, size_t size, const bool *owned)
{
    parsed_chunk chunk;
    TRY(chunk_parse(&table->snapshots.layout, bytes, size, &chunk));
    for (size_t i = 0; i < chunk.header.count; i++)
        if (!is_valid(table, &chunk, i))
            return fail(CORF_CORRUPT,
                        "a chunk of a snapshot has a record that does not belong in it");
    if (chunk.header.kind == CHUNK_ROWS || chunk.header.kind == CHUNK_REMOVALS)
        return load_keys(table, &chunk, owned);
    if (chunk.header.kind == CHUNK_FREQUENCIES)
        return load_frequencies(table, &chunk, owned);
    uint32_t partitions = table->partitions.count;
    uint32_t last = partition_of_hash(chunk.range.last, partitions);
    for (uint32_t number = partition_of_hash(chunk.range.first, partitions); number <= last;
         number++)
        if (mask_has(owned, number))
            TRY(load_overlap(table, &chunk, number));
    return CORF_OK;
}

corf_status snapshot_load(store_table *table, const void *bytes, size_t size, const bool *owned)
{
    store_finish(table->store);
    return in_table(table, load_chunk(table, bytes, size, owned));
}

corf_status snapshot_load_end(store *store, const bool *partitions)
{
    ASSERT(!store->pending.table);
    for (size_t i = 0; i < store->tables.count; i++) {
        store_table *table = store->tables.items[i];
        for (size_t place = 0; table->evicts && place < table->partitions.list.count; place++) {
            uint32_t number = table->partitions.list.items[place]->number;
            if (!mask_has(partitions, number))
                continue;
            corf_status status = evict_after_load(table, open_partition(table, number));
            change_end(table, table->records.count);
            TRY(in_table(table, status));
        }
    }
    return CORF_OK;
}
