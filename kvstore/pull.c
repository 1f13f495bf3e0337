#include "kvstore/pull.h"

#include "common/numeric/vector.h"
#include "kvstore/access.h"
#include "kvstore/update/float16.h"
#include "kvstore/write.h"

enum { LEAST_LOOKUP_KEYS = 256, ROWS_AHEAD = 48, FETCH_SLICES = 3 };

/* A slice of a pull whose rows have been found. */
typedef struct pull_slice {
    const store_table *table;
    const uint64_t *keys;
    const uint32_t *rows;
    size_t count;
    float *out;
} pull_slice;

KERNEL void copy_width(pull_slice slice, vector_unit unit, size_t dim, bool is_float16)
{
    size_t value_bytes = dim * (is_float16 ? sizeof(stored_half) : sizeof(float));
    const record_set *records = &slice.table->records;
    for (size_t i = 0; i < slice.count; i++) {
        if (i + ROWS_AHEAD < slice.count && slice.rows[i + ROWS_AHEAD] != NO_ROW)
            prefetch_row(row_floats(records, slice.rows[i + ROWS_AHEAD]), value_bytes);
        if (slice.rows[i] == NO_ROW)
            row_updater_initial_values(slice.table->updater, slice.keys[i], slice.out + i * dim);
        else if (is_float16)
            float16_widen(unit, slice.out + i * dim, row_floats(records, slice.rows[i]), dim);
        else
            copy_row(slice.out + i * dim, row_floats(records, slice.rows[i]), dim);
    }
}

KERNEL void copy_values(const pull_slice *slice, vector_unit unit)
{
    const row_format *format = &slice->table->format;
    if (format->dim != LANES)
        copy_width(*slice, unit, format->dim, format->is_float16);
    else if (format->is_float16)
        copy_width(*slice, unit, LANES, true);
    else
        copy_width(*slice, unit, LANES, false);
}
SPECIALISE_FOR_EACH_UNIT(copy_kernels, copy_values, const pull_slice *);

static void copy_clicks(const pull_slice *slice)
{
    memset(slice->out, 0, slice->count * 2 * sizeof(float));
    for (size_t i = 0; i < slice->count; i++)
        if (slice->rows[i] != NO_ROW)
            memcpy(slice->out + 2 * i,
                   record_clicks(record_at(&slice->table->records, slice->rows[i])),
                   2 * sizeof(float));
}

/* Marks the records as referenced, and puts NO_ROW for placeholders. Most tables need neither. */
static void reference_rows(store_table *table, uint32_t *rows, size_t count)
{
    const record_set *records = &table->records;
    if (!records->config->has_tier && records->count == records->stored)
        return;
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW)
            continue;
        record_at(records, rows[i])->flags |= ROW_REFERENCED;
        if (!row_is_stored(records, rows[i]))
            rows[i] = NO_ROW;
    }
}

static corf_status pull_slices(store_table *table, const uint64_t *keys, size_t count,
                               void (*copy)(const pull_slice *), float *out, size_t width,
                               uint8_t *found, store_lookup *lookup)
{
    store_finish(table->store);
    corf_status status = CORF_OK;
    for (size_t done = 0, slice; status == CORF_OK && done < count; done += slice) {
        slice = MIN(count - done, slice_keys(table));
        uint32_t *rows;
        size_t missing;
        status = find_rows(table, keys + done, slice, &rows, &missing);
        if (status == CORF_OK) {
            if (lookup) {
                ASSERT(slice == count);
                *lookup = (store_lookup){table->id, table->records.drops, slice};
                memcpy(lookup->rows, rows, slice * sizeof *rows);
            }
            reference_rows(table, rows, slice);
            copy(&(pull_slice){table, keys + done, rows, slice, out + done * width});
            for (size_t i = 0; found && i < slice; i++)
                found[done + i] = rows[i] != NO_ROW;
        }
        spill_make_room(&table->store->spiller);
    }
    return in_table(table, status);
}

corf_status store_pull(store_table *table, const uint64_t *keys, size_t count, float *values,
                       uint8_t *found)
{
    return store_pull_with_lookup(table, keys, count, values, found, NULL);
}

size_t store_lookup_size(const store_table *table, size_t count)
{
    /* A few keys are found as quickly anew. Under a budget, rows leave memory too often. */
    bool is_worthwhile = count >= LEAST_LOOKUP_KEYS && table->store->budget.limit == 0;
    return is_worthwhile ? sizeof(store_lookup) + count * sizeof(uint32_t) : 0;
}

corf_status store_pull_with_lookup(store_table *table, const uint64_t *keys, size_t count,
                                   float *values, uint8_t *found, store_lookup *lookup)
{
    if (lookup)
        lookup->count = 0;
    return pull_slices(table, keys, count, copy_kernels[vector_unit_best()], values, table->dim,
                       found, lookup);
}

corf_status store_pull_clicks(store_table *table, const uint64_t *keys, size_t count, float *counts)
{
    if (!table->spec.options.clicks)
        return in_table(table, fail(CORF_INVALID, "it keeps no clicks"));
    return pull_slices(table, keys, count, copy_clicks, counts, 2, NULL, NULL);
}

uint64_t store_fetch(store_table *table, const uint64_t *keys, size_t count)
{
    spiller *spiller = &table->store->spiller;
    if (!table->records.has_spilled || spiller->is_stuck)
        return 0;
    store_finish(table->store);
    uint32_t *rows;
    size_t missing;
    if (find_resident_rows(table, keys, count, &rows, &missing) != CORF_OK)
        return 0;
    /* More rows would push out the first of them before the request is served. */
    size_t most = FETCH_SLICES * slice_keys(table);
    while (missing > most)
        missing -= rows[--count] == NO_ROW;
    uint64_t fetch;
    if (!fetch_start(&spiller->fetcher, &table->cold, keys, count, rows, &fetch))
        return 0;
    spill_make_room(spiller);
    return store_fetched(table->store, fetch) ? 0 : fetch;
}

bool store_fetched(const store *store, uint64_t fetch)
{
    ASSERT(fetch <= store->spiller.fetcher.started);
    return fetch <= store->spiller.fetcher.completed;
}

void store_poll(store *store)
{
    ASSERT(!store->pending.table);
    spill_make_room(&store->spiller);
}
