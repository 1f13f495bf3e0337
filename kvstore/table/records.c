#include "kvstore/table/records.h"

#include <string.h>

#include "kvstore/update/row_format.h"

enum { INSERT_AHEAD = 48, FEW_ROWS = 32 };

corf_status records_init(record_set *records, const table_spec *spec, const records_config *config,
                         account *account)
{
    *records = (record_set){.config = config, .account = account};
    records->click_bytes = spec->options.clicks ? 2 * sizeof(float) : 0;
    records->row_bytes = row_format_of(spec, spec->options.dtype).bytes;
    records->keeps_ages = table_spec_evicts(spec) && config->has_tier;
    records->header_bytes = sizeof(row_header) + records->click_bytes;
    if (table_spec_evicts(spec))
        records->header_bytes += records->keeps_ages ? sizeof(row_age) : sizeof(lru_link);
    records->record_bytes =
        records->header_bytes + divide_up(records->row_bytes, sizeof(uint64_t)) * sizeof(uint64_t);
    return index_init(&records->index, &records->array, records->record_bytes, records->account);
}

void records_free(record_set *records)
{
    account_free(records->account, records->partition_rows,
                 records->config->partitions * sizeof(uint64_t));
    slab_free(&records->array, records->account);
    slab_free(&records->usage, records->account);
    slab_free(&records->removed.slab, records->account);
    index_free(&records->index);
}

static corf_status grow_array(record_set *records, size_t size)
{
    const records_config *config = records->config;
    if (!slab_grow(&records->array, size, records->account))
        return fail_no_memory();
    for (void *page; config->will_need && (page = slab_foresee(&records->array, &size));)
        config->will_need(config->context, page, size);
    return CORF_OK;
}

static corf_status add_placeholder(record_set *records, uint64_t key, uint32_t *row)
{
    size_t count = (size_t)records->count + 1;
    if (count == NO_ROW)
        return fail(CORF_LIMIT, "a server thread holds at most 2^32 rows of a table in memory");
    if (count * records->record_bytes > records->array.size)
        TRY(grow_array(records, count * records->record_bytes));
    if (records->config->has_tier) {
        if (!slab_reserve(&records->usage, count, records->account))
            return fail_no_memory();
        *usage_at(records, records->count) = USAGE_RECENT;
    }
    TRY(index_insert(&records->index, key, records->count));
    *row = records->count++;
    *record_at(records, *row) = (row_header){.key = key, .flags = ROW_PLACEHOLDER};
    return CORF_OK;
}

/* A tiny table would be mostly counters, so it has none until it is about to grow. */
static corf_status start_counting(record_set *records, size_t more)
{
    const records_config *config = records->config;
    if (records->partition_rows || (records->count + more <= FEW_ROWS && !config->has_tier))
        return CORF_OK;
    uint64_t *counts = account_allocate(records->account, config->partitions * sizeof *counts);
    if (!counts)
        return fail_no_memory();
    for (uint32_t row = 0; row < records->count; row++)
        counts[partition_of_key(record_at(records, row)->key, config->partitions)] +=
            row_is_stored(records, row);
    records->partition_rows = counts;
    return CORF_OK;
}

corf_status records_add_placeholders(record_set *records, const uint64_t *keys, size_t count,
                                     uint32_t *rows)
{
    TRY(start_counting(records, count));
    for (size_t i = 0; i < count; i++) {
        if (i + INSERT_AHEAD < count && rows[i + INSERT_AHEAD] == NO_ROW)
            index_prefetch(&records->index, keys[i + INSERT_AHEAD]);
        /* The key may be a repeat, or have got a row since `rows` was filled in. */
        if (rows[i] == NO_ROW)
            rows[i] = index_find(&records->index, keys[i]);
        if (rows[i] == NO_ROW)
            TRY(add_placeholder(records, keys[i], &rows[i]));
    }
    return CORF_OK;
}

void records_remove(record_set *records, uint32_t row)
{
    row_header *record = record_at(records, row);
    record->flags |= ROW_PLACEHOLDER;
    records_count_row(records, record->key, -1);
    /* A tombstone that cannot be listed stays, and costs only its memory. */
    if (!records->has_spilled)
        (void)slab_list_push(&records->removed, row, records->account);
}

void records_drop(record_set *records, uint32_t row)
{
    index_remove(&records->index, record_at(records, row)->key, row);
    uint32_t last = --records->count;
    records->drops++;
    if (records->config->has_tier) {
        records_set_hot(records, row, false);
        *usage_at(records, row) = *usage_at(records, last);
    }
    if (row == last)
        return;
    index_move(&records->index, record_at(records, last)->key, last, row);
    memcpy(record_at(records, row), record_at(records, last),
           row_is_stored(records, last) ? records->record_bytes : records->header_bytes);
}

void records_trim(record_set *records)
{
    slab_trim(&records->array, records->count * records->record_bytes, records->account);
    slab_trim(&records->usage, records->count, records->account);
}

void records_compact(record_set *records, uint32_t first_new)
{
    if (records->has_spilled)
        return;
    uint32_t old_count = records->count;
    for (uint32_t row = records->count; row-- > first_new;)
        if (!row_is_stored(records, row))
            records_drop(records, row);
    for (size_t i = 0; i < records->removed.count; i++) {
        /* Only stored rows may move. Otherwise the listed numbers would not hold. */
        while (records->count > 0 && !row_is_stored(records, records->count - 1))
            records_drop(records, records->count - 1);
        uint32_t row = records->removed.items[i];
        if (row < records->count && !row_is_stored(records, row))
            records_drop(records, row);
    }
    records->removed.count = 0;
    slab_list_trim(&records->removed, records->account);
    if (records->count < old_count)
        records_trim(records);
    ASSERT(records->stored <= records->count);
}

uint64_t records_in_partition(const record_set *records, uint32_t partition)
{
    uint32_t partitions = records->config->partitions;
    if (records->partition_rows)
        return partition < partitions ? records->partition_rows[partition] : 0;
    ASSERT(records->count <= FEW_ROWS && !records->has_spilled);
    uint64_t rows = 0;
    for (uint32_t row = 0; row < records->count; row++)
        rows += row_is_stored(records, row) &&
                partition_of_key(record_at(records, row)->key, partitions) == partition;
    return rows;
}

size_t records_count_missing(const record_set *records, const uint64_t *keys, size_t count)
{
    size_t missing = 0;
    for (size_t i = 0; i < count; i++)
        missing += !row_is_stored(records, index_find(&records->index, keys[i]));
    return missing;
}
