#include "bench/command/race.h"
#include "bench/command/workloads.h"

#include <string.h>

#define BYTES (64 * MIB)
#define VALUES (BYTES / sizeof(float))

/* With this rate and small whole gradients, the arithmetic is exact. */
#define RATE 0.5F

enum { STEPS = 4 };

typedef struct dense_workload {
    const bench *bench;
    corf_table *table;
    float *gradients, *pulled, *baseline_values;
} dense_workload;

static corf_status baseline_round(void *context)
{
    dense_workload *self = context;
    for (int step = 0; step < STEPS; step++) {
#pragma omp simd
        for (size_t i = 0; i < VALUES; i++)
            self->baseline_values[i] -= RATE * self->gradients[i];
        memcpy(self->pulled, self->baseline_values, BYTES);
    }
    return CORF_OK;
}

static corf_status corf_round(void *context)
{
    dense_workload *self = context;
    for (int step = 0; step < STEPS; step++) {
        TRY(corf_push_dense(self->table, self->gradients, VALUES));
        TRY(end_step(self->bench));
        TRY(corf_pull_dense(self->table, self->pulled, VALUES));
    }
    return CORF_OK;
}

static corf_status train(dense_workload *self, measurement *result)
{
    for (size_t i = 0; i < VALUES; i++)
        self->gradients[i] = (float)(1 + i % 251);
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.axes = 1;
    options.shape[0] = VALUES;
    options.optimizer = corf_sgd(RATE);
    TRY(corf_dense_table(self->bench->comm, "layer", &options, &self->table));
    race race = {baseline_round, corf_round, self, .work = STEPS * 2.0 * BYTES / 1e9};
    TRY(run_race(self->bench, &race, result));

    memset(self->pulled, 0, BYTES);
    TRY(corf_flush(self->bench->comm));
    TRY(corf_pull_dense(self->table, self->pulled, VALUES));
    for (size_t i = 0; i < VALUES; i++)
        if (self->pulled[i] != self->baseline_values[i])
            return bench_fail(CORF_CORRUPT, "value %zu is %g where %g was expected", i,
                              self->pulled[i], self->baseline_values[i]);
    return CORF_OK;
}

corf_status measure_dense(const bench *bench, measurement *result)
{
    float *arrays = pages_new(3 * BYTES);
    if (!arrays)
        return bench_fail_no_memory();
    dense_workload self = {bench, NULL, arrays, arrays + VALUES, arrays + 2 * VALUES};
    corf_status status = train(&self, result);
    pages_free(arrays, 3 * BYTES);
    return status;
}
