#include "kvstore/pull.h"

#include "common/numeric/vector.h"
#include "kvstore/access.h"
#include "kvstore/update/float16.h"
#include "kvstore/write.h"

enum { LEAST_LOOKUP_KEYS = 8, ROWS_AHEAD = 48, FETCH_SLICES = 3 };

/* A slice of a pull, with the numbers of its rows. */
typedef struct pull_slice {
    const store_table *table;
    const uint64_t *keys;
    uint32_t *rows;
    size_t count;
    float *out;
} pull_slice;

/* The commonest forms of row each get a loop in which this is constant. */
typedef struct row_form {
    vector_unit unit;
    size_t dim;
    bool is_float16;
} row_form;

/* `body` is NULL for a key that has no row. */
KERNEL void copy_one(pull_slice slice, row_form form, size_t place, const float *body)
{
    float *out = slice.out + place * form.dim;
    if (body == NULL)
        row_updater_initial_values(slice.table->updater, slice.keys[place], out);
    else if (form.is_float16)
        float16_widen(form.unit, out, body, form.dim);
    else
        copy_row(out, body, form.dim);
}

KERNEL void copy_retried(pull_slice slice, row_form form, index_retries *retries)
{
    const record_set *records = &slice.table->records;
    (void)index_retry(&records->index, retries, slice.keys, slice.rows);
    for (size_t i = 0; i < retries->count; i++) {
        uint32_t row = slice.rows[retries->places[i]];
        copy_one(slice, form, retries->places[i], row != NO_ROW ? row_body(records, row) : NULL);
    }
    retries->count = 0;
}

/* The rows may be mere guesses, which this corrects. Checking a key and copying its values in one
 * visit spares a second miss in the TLB. */
KERNEL void copy_form(pull_slice slice, row_form form)
{
    const record_set records = slice.table->records; /* or each store would have it reloaded */
    size_t bytes =
        records.header_bytes + form.dim * (form.is_float16 ? sizeof(stored_half) : sizeof(float));
    index_retries retries;
    retries.count = 0;
    for (size_t i = 0; i < MIN(slice.count, (size_t)ROWS_AHEAD); i++)
        if (slice.rows[i] < records.count)
            prefetch_row(record_at(&records, slice.rows[i]), bytes);
    for (size_t i = 0; i < slice.count; i++) {
        if (i + ROWS_AHEAD < slice.count && slice.rows[i + ROWS_AHEAD] < records.count)
            prefetch_row(record_at(&records, slice.rows[i + ROWS_AHEAD]), bytes);
        uint32_t row = slice.rows[i];
        if (row < records.count && record_at(&records, row)->key == slice.keys[i])
            copy_one(slice, form, i, row_body(&records, row));
        else if (row == NO_ROW)
            copy_one(slice, form, i, NULL);
        else if (index_note_retry(&slice.table->records.index, &retries, slice.keys, i))
            copy_retried(slice, form, &retries);
    }
    copy_retried(slice, form, &retries);
}

KERNEL void copy_values(const pull_slice *slice, vector_unit unit)
{
    const row_format *format = &slice->table->format;
    if (format->dim != LANES)
        copy_form(*slice, (row_form){unit, format->dim, format->is_float16});
    else if (format->is_float16)
        copy_form(*slice, (row_form){unit, LANES, true});
    else
        copy_form(*slice, (row_form){unit, LANES, false});
}
SPECIALISE_FOR_EACH_UNIT(copy_kernels, copy_values, const pull_slice *);

static void copy_clicks(const pull_slice *slice)
{
    const record_set *records = &slice->table->records;
    (void)index_correct_all(&records->index, slice->keys, slice->count, slice->rows,
                            records->count);
    memset(slice->out, 0, slice->count * 2 * sizeof(float));
    for (size_t i = 0; i < slice->count; i++)
        if (slice->rows[i] != NO_ROW)
            memcpy(slice->out + 2 * i, record_clicks(record_at(records, slice->rows[i])),
                   2 * sizeof(float));
}

/* Most tables have neither a tier nor placeholders, and guesses will do for them. In any other,
 * this counts the rows' use, and puts NO_ROW for placeholders. */
static corf_status locate_rows(store_table *table, const uint64_t *keys, size_t count,
                               uint32_t **result)
{
    const record_set *records = &table->records;
    if (!records->config->has_tier && records->count == records->stored)
        return guess_rows(table, keys, count, result);
    TRY(find_rows(table, keys, count, result, &(size_t){0}));
    uint32_t *rows = *result;
    for (size_t i = 0; i < count; i++)
        if (!row_is_stored(records, rows[i]))
            rows[i] = NO_ROW;
    return CORF_OK;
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
        status = locate_rows(table, keys + done, slice, &rows);
        if (status == CORF_OK) {
            copy(&(pull_slice){table, keys + done, rows, slice, out + done * width});
            if (lookup) {
                ASSERT(slice == count);
                *lookup = (store_lookup){table->id, table->records.drops, slice};
                memcpy(lookup->rows, rows, slice * sizeof *rows);
            }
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
