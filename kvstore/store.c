#include "kvstore/store.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/vector.h"
#include "kvstore/budget.h"
#include "kvstore/snapshot.h"
#include "kvstore/spill.h"

enum { ROWS_AHEAD = 48 };

corf_status store_new(const store_config *config, store **made)
{
    if (config->partitions == 0 || config->partitions > CORF_MAX_PARTITIONS)
        return fail(CORF_INVALID, "a job has 1 to %d partitions, not %" PRIu32, CORF_MAX_PARTITIONS,
                    config->partitions);
    if (config->tier && config->budget == 0)
        return fail(CORF_INVALID, "a disk tier needs a memory budget");
    store *store = calloc(1, sizeof *store);
    if (!store)
        return fail_no_memory();
    store->config = *config;
    store->epoch = 1;
    store->allowance = UINT64_MAX;
    corf_status status = config->tier ? spill_start(store) : CORF_OK;
    if (status != CORF_OK) {
        store_free(store);
        return status;
    }
    *made = store;
    return CORF_OK;
}

void store_free(store *store)
{
    if (!store)
        return;
    while (store->snapshots)
        snapshot_free(store->snapshots);
    spill_stop(store);
    for (size_t i = 0; i < store->table_count; i++)
        table_free(table_at(store, i));
    slab_free(&store->tables, &store->account);
    slab_free(&store->found, &store->account);
    recall_free(store);
    free(store);
}

corf_status store_add_table(store *store, const table_spec *spec, store_table **made)
{
    TRY(table_spec_check_partitions(spec, store->config.partitions));
    size_t listed = (store->table_count + 1) * sizeof(store_table *);
    if (!slab_reserve(&store->tables, listed, &store->account))
        return fail_no_memory();
    TRY(table_new(store, spec, made));
    ((store_table **)store->tables.bytes)[store->table_count++] = *made;
    return CORF_OK;
}

/* A slice of a pull whose rows have been found. */
typedef struct pull {
    const store_table *table;
    const uint64_t *keys;
    const uint32_t *rows;
    size_t count;
    float *out;
} pull;

KERNEL void copy_width(pull job, size_t dim)
{
    const store_table *table = job.table;
    for (size_t i = 0; i < job.count; i++) {
        if (i + ROWS_AHEAD < job.count && job.rows[i + ROWS_AHEAD] != NO_ROW)
            prefetch_row(floats_at(table, job.rows[i + ROWS_AHEAD]), dim * sizeof(float));
        if (job.rows[i] == NO_ROW)
            rule_initial_values(table->rule, job.keys[i], job.out + i * dim);
        else
            copy_row(job.out + i * dim, floats_at(table, job.rows[i]), dim);
    }
}

KERNEL void copy_values(const pull *job)
{
    if (job->table->dim == LANES)
        copy_width(*job, LANES);
    else
        copy_width(*job, job->table->dim);
}
COMPILE_FOR_EACH_UNIT(copy_kernels, copy_values, const pull *);

static void pull_values(const pull *job)
{
    copy_kernels[vector_unit_best()](job);
}

static void pull_clicks(const pull *job)
{
    memset(job->out, 0, job->count * 2 * sizeof(float));
    for (size_t i = 0; i < job->count; i++)
        if (job->rows[i] != NO_ROW)
            memcpy(job->out + 2 * i, clicks_of(header_at(job->table, job->rows[i])),
                   2 * sizeof(float));
}

/* Marks the rows as used, and puts NO_ROW for ghosts. */
static void note_use(store_table *table, uint32_t *rows, size_t count)
{
    if (!table->store->spill && table->count == table->stored)
        return;
    for (size_t i = 0; i < count; i++) {
        if (rows[i] == NO_ROW)
            continue;
        header_at(table, rows[i])->flags |= ROW_USED;
        if (!is_stored(table, rows[i]))
            rows[i] = NO_ROW;
    }
}

static corf_status pull_slices(store_table *table, const uint64_t *keys, size_t count,
                               void (*copy)(const pull *), float *out, size_t width, uint8_t *found)
{
    store_finish(table->store);
    past_pull *noted = recall_begin(table, count);
    corf_status status = CORF_OK;
    for (size_t done = 0, slice; status == CORF_OK && done < count; done += slice) {
        slice = MIN(count - done, budget_slice(table));
        uint32_t *rows;
        size_t missing;
        status = table_find(table, keys + done, slice, &rows, &missing);
        if (status == CORF_OK) {
            recall_add(noted, keys + done, rows, slice);
            note_use(table, rows, slice);
            copy(&(pull){table, keys + done, rows, slice, out + done * width});
            for (size_t i = 0; found && i < slice; i++)
                found[done + i] = rows[i] != NO_ROW;
        }
        spill_settle(table->store);
    }
    return status == CORF_OK ? status : fail_within(status, "table \"%s\"", table->spec.name);
}

corf_status store_pull(store_table *table, const uint64_t *keys, size_t count, float *values,
                       uint8_t *found)
{
    return pull_slices(table, keys, count, pull_values, values, table->dim, found);
}

corf_status store_pull_clicks(store_table *table, const uint64_t *keys, size_t count, float *counts)
{
    if (!table->spec.options.clicks)
        return fail(CORF_INVALID, "table \"%s\": it keeps no clicks", table->spec.name);
    return pull_slices(table, keys, count, pull_clicks, counts, 2, NULL);
}

uint64_t store_rows(const store_table *table)
{
    return table->stored;
}

uint64_t store_partition_rows(const store_table *table, uint32_t partition)
{
    uint32_t partitions = table->store->config.partitions;
    if (table->partition_rows)
        return partition < partitions ? table->partition_rows[partition] : 0;
    uint64_t rows = 0;
    for (uint32_t row = 0; row < table->count; row++)
        rows += is_stored(table, row) &&
                partition_of_key(header_at(table, row)->key, partitions) == partition;
    return rows;
}

uint64_t store_bytes(const store_table *table)
{
    return table->account.bytes;
}

const table_spec *store_table_spec(const store_table *table)
{
    return &table->spec;
}
