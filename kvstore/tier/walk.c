#include "kvstore/tier/walk.h"

#include "common/numeric/vector.h"

enum { WALK_BYTES = 512 << 10, WALK_SHARE = 32, AHEAD = 16 };

static corf_status list_spilled(const cold_rows *cold, size_t bytes, hash_range *range,
                                walk_batch *batch)
{
    size_t size = cold->records->record_bytes;
    size_t most = MIN(divide_up(bytes, size), (size_t)WALK_MOST_SPILLED);
    batch->spilled = malloc(most * size);
    if (!batch->spilled)
        return fail_no_memory();
    tier_entry first = cold_rows_entry(cold, range->first, batch->spilled);
    batch->spilled_count = most;
    TRY(cold->tier->scan(cold->tier, &first, range->last, &batch->spilled_count));
    if (batch->spilled_count == most)
        range->last = hash_key(record_in(cold->records, batch->spilled, most - 1)->key);
    return CORF_OK;
}

corf_status walk_list(const cold_rows *cold, hash_range *range, walk_batch *batch)
{
    ASSERT(range->first <= range->last);
    const record_set *records = cold->records;
    size_t bytes = WALK_BYTES;
    if (cold->budget->has_tier)
        bytes = MIN(cold->budget->limit / WALK_SHARE + 1, bytes);
    hash_range segment;
    size_t count = index_list_segment(&records->index, range->first, batch->rows, &segment);
    /* Hashes are spread evenly, so a part of the segment's range holds that part of its rows. */
    uint64_t span = (segment.last - segment.first) / (count * records->row_bytes / bytes + 1);
    range->last = MIN(range->last, range->first + MIN(span, segment.last - range->first));

    batch->spilled = NULL;
    batch->spilled_count = 0;
    if (records->has_spilled)
        TRY(list_spilled(cold, bytes, range, batch));
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            prefetch_line(record_at(records, batch->rows[i + AHEAD]));
        if (hash_range_has(*range, hash_key(record_at(records, batch->rows[i])->key)))
            batch->rows[kept++] = batch->rows[i];
    }
    batch->row_count = kept;
    return CORF_OK;
}

corf_status walk_visit(const cold_rows *cold, hash_range *range, row_visitor *visit, void *context)
{
    const record_set *records = cold->records;
    walk_batch batch;
    corf_status status = walk_list(cold, range, &batch);
    for (size_t i = 0; status == CORF_OK && i < batch.spilled_count; i++) {
        row_header *record = record_in(records, batch.spilled, i);
        if (cold_rows_is_current(cold, record))
            visit(context, record);
    }
    free(batch.spilled);
    for (size_t i = 0; status == CORF_OK && i < batch.row_count; i++) {
        if (i + AHEAD < batch.row_count)
            prefetch_row(row_floats(records, batch.rows[i + AHEAD]), records->row_bytes);
        if (row_is_stored(records, batch.rows[i]))
            visit(context, record_at(records, batch.rows[i]));
    }
    return status;
}
