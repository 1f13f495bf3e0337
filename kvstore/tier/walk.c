#include "kvstore/tier/walk.h"

#include "common/numeric/vector.h"

enum { WALK_BYTES = 512 << 10, WALK_SHARE = 32, SHORT_STRIDE = 896, AHEAD = 16 };

/* Returns the bytes of rows in memory that a step may have. */
static size_t step_bytes(const cold_rows *cold)
{
    const budget *budget = cold->context->budget;
    return budget->has_tier ? MIN(budget->limit / WALK_SHARE + 1, (uint64_t)WALK_BYTES)
                            : WALK_BYTES;
}

size_t walk_step_keys(const cold_rows *cold)
{
    return divide_up(step_bytes(cold), cold->records->record_bytes);
}

static corf_status list_spilled(cold_rows *cold, hash_range *range, walk_stride stride,
                                range_read *read)
{
    size_t most = stride == WALK_LONG ? range_read_capacity(cold)
                                      : MIN(walk_step_keys(cold), (size_t)SHORT_STRIDE);
    TRY(range_read_plan(cold, *range, most, read));
    TRY(range_read_run(read));
    ASSERT(stride == WALK_LONG || read->count <= WALK_MOST_SPILLED);
    *range = read->range;
    return CORF_OK;
}

corf_status walk_list(cold_rows *cold, hash_range *range, walk_stride stride, walk_batch *batch)
{
    ASSERT(range->first <= range->last);
    const record_set *records = cold->records;
    hash_range segment;
    size_t count = index_list_segment(&records->index, range->first, batch->rows, &segment);
    /* Hashes are spread evenly, so a part of the segment's range holds that part of its rows. */
    uint64_t span =
        (segment.last - segment.first) / (count * records->row_bytes / step_bytes(cold) + 1);
    range->last = MIN(range->last, range->first + MIN(span, segment.last - range->first));

    batch->row_count = 0;
    batch->spilled = (range_read){0};
    if (records->has_spilled)
        TRY(list_spilled(cold, range, stride, &batch->spilled));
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

corf_status walk_visit(cold_rows *cold, hash_range *range, walk_stride stride, row_visitor *visit,
                       void *context)
{
    const record_set *records = cold->records;
    walk_batch batch;
    corf_status status = walk_list(cold, range, stride, &batch);
    for (size_t i = 0; status == CORF_OK && i < batch.spilled.count; i++) {
        row_header *record = range_read_record(&batch.spilled, i);
        if (cold_rows_is_current(cold, record))
            visit(context, record);
    }
    range_read_free(&batch.spilled);
    for (size_t i = 0; status == CORF_OK && i < batch.row_count; i++) {
        if (i + AHEAD < batch.row_count)
            prefetch_row(row_body(records, batch.rows[i + AHEAD]), records->row_bytes);
        if (row_is_stored(records, batch.rows[i]))
            visit(context, record_at(records, batch.rows[i]));
    }
    return status;
}

corf_status walk_visit_keys(cold_rows *cold, const hashed_item *keys, size_t count,
                            row_visitor *visit, void *context)
{
    const record_set *records = cold->records;
    tier_transfer *read = records->has_spilled ? transfer_new(cold, count, count) : NULL;
    if (records->has_spilled && !read)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            index_prefetch(&records->index, keys[i + AHEAD].value);
        uint32_t row = index_find(&records->index, keys[i].value);
        page_read place;
        if (row_is_stored(records, row))
            visit(context, record_at(records, row));
        else if (read && cold_rows_locate(cold, keys[i].value, &place))
            transfer_add_read(read, place);
    }
    corf_status status = read ? transfer_read(read) : CORF_OK;
    for (size_t i = 0; read && status == CORF_OK && i < read->count; i++) {
        row_header *record = transfer_record(read, i);
        if (!(record->flags & ROW_PLACEHOLDER) && cold_rows_is_current(cold, record))
            visit(context, record);
    }
    transfer_free(read);
    return status;
}
