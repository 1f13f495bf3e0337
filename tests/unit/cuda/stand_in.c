#include "tests/unit/cuda/stand_in.h"

#include <stdio.h>

#include "common/base/list.h"
#include "common/numeric/key_set.h"
#include "common/numeric/rows.h"
#include "tests/unit/cuda/arrays.h"

struct corf_table {
    char name[CORF_MAX_NAME + 1];
    corf_table_options definition;
    bool dense;
    key_set keys;
    float *values; /* by a key's place, or all of a dense table's */
};

struct corf_comm {
    buffer_pool *pool;
    LIST(corf_table *) tables;
};

stand_in_state stand_in;

/* Apart from the library's own sentence, as libcorf's is. */
static _Thread_local char sentence[ERROR_TEXT_SIZE];

const char *corf_last_error(void)
{
    return sentence;
}

corf_status corf_set_error(corf_status status, const char *message)
{
    snprintf(sentence, sizeof sentence, "%s", message);
    return status;
}

corf_status corf_start(const corf_options *options, corf_comm **comm)
{
    (void)options;
    stand_in = (stand_in_state){0};
    *comm = zeros(1, sizeof **comm);
    (*comm)->pool = buffer_pool_new(0);
    return (*comm)->pool != NULL ? CORF_OK : corf_set_error(CORF_NO_MEMORY, "out of memory");
}

void corf_free(corf_comm *comm)
{
    EACH (table, &comm->tables) {
        key_set_clear(&(*table)->keys);
        free((*table)->values);
        free(*table);
    }
    free(comm->tables.items);
    buffer_pool_free(comm->pool);
    free(comm);
}

corf_status corf_step(corf_comm *comm)
{
    (void)comm;
    return CORF_OK;
}

void corf_table_options_init(corf_table_options *options, size_t size)
{
    *options = (corf_table_options){.size = size};
}

corf_optimizer corf_sum(void)
{
    return (corf_optimizer){.kind = CORF_SUM};
}

corf_status corf_sparse_table(corf_comm *comm, const char *name, const corf_table_options *options,
                              corf_table **table)
{
    if (!list_room(&comm->tables, 1))
        return corf_set_error(CORF_NO_MEMORY, "out of memory");
    *table = comm->tables.items[comm->tables.count++] = zeros(1, sizeof **table);
    snprintf((*table)->name, sizeof((*table)->name), "%s", name);
    (*table)->definition = *options;
    (*table)->keys.pool = comm->pool;
    return CORF_OK;
}

corf_status corf_dense_table(corf_comm *comm, const char *name, const corf_table_options *options,
                             corf_table **table)
{
    TRY(corf_sparse_table(comm, name, options, table));
    size_t count = 1;
    for (uint32_t axis = 0; axis < options->axes; axis++)
        count *= options->shape[axis];
    (*table)->dense = true;
    (*table)->values = zeros(count, sizeof(float));
    return CORF_OK;
}

const char *corf_table_name(const corf_table *table)
{
    return table->name;
}

bool corf_table_is_dense(const corf_table *table)
{
    return table->dense;
}

corf_status corf_table_definition(corf_table *table, corf_table_options *options)
{
    *options = table->definition;
    return CORF_OK;
}

/* Makes rows for the keys that have none. The caller frees the result. */
static uint32_t *find_rows(corf_table *table, const uint64_t *keys, size_t count)
{
    size_t row_size = table->definition.dim * sizeof(float);
    size_t before = table->keys.count;
    uint32_t *places = zeros(count, sizeof *places);
    if (count > 0 && key_set_add(&table->keys, keys, count, places) != CORF_OK)
        abort();
    float *values = zeros(table->keys.count, row_size);
    if (before > 0)
        memcpy(values, table->values, before * row_size);
    free(table->values);
    table->values = values;
    return places;
}

static void pull_one(const corf_pull_request *request)
{
    corf_table *table = request->table;
    if (table->dense) {
        memcpy(request->values, table->values, request->count * sizeof(float));
        return;
    }
    uint32_t *places = find_rows(table, request->keys, request->count);
    rows_gather(request->values, table->values, places, request->count, table->definition.dim);
    free(places);
}

corf_status corf_pull(corf_comm *comm, const corf_pull_request *requests, size_t count)
{
    (void)comm;
    stand_in.pulls++;
    for (size_t i = 0; i < count; i++) {
        stand_in.keys += requests[i].table->dense ? 0 : requests[i].count;
        if (!stand_in.idle)
            pull_one(&requests[i]);
    }
    return CORF_OK;
}

static corf_status admit_push(size_t keys)
{
    corf_status refusal = stand_in.refusal;
    stand_in.refusal = CORF_OK;
    if (refusal != CORF_OK)
        return corf_set_error(refusal, "the stand-in refuses");
    stand_in.pushes++;
    stand_in.keys += keys;
    return CORF_OK;
}

corf_status corf_push_sparse(corf_table *table, const uint64_t *keys, size_t count,
                             const float *gradients)
{
    TRY(admit_push(count));
    if (stand_in.idle)
        return CORF_OK;
    uint32_t dim = table->definition.dim;
    uint32_t *places = find_rows(table, keys, count);
    float *sums = zeros(table->keys.count * dim, sizeof *sums);
    rows_accumulate(sums, gradients, places, count, dim);
    floats_add(table->values, sums, table->keys.count * dim);
    free(sums);
    free(places);
    return CORF_OK;
}

corf_status corf_push_dense(corf_table *table, const float *gradients, size_t count)
{
    TRY(admit_push(0));
    if (!stand_in.idle)
        floats_add(table->values, gradients, count);
    return CORF_OK;
}
