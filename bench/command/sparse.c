#include "bench/command/sparse.h"

#include "bench/command/baseline.h"
#include "bench/command/keys.h"
#include "bench/command/race.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct sparse_variant {
    uint32_t dim, steps;
    bool adds_rows; /* Each round has keys of its own. Otherwise all have the same. */
    corf_status (*draw_keys)(sparse_workload *self);
    bool is_only_checked; /* The baseline is not timed, so it holds only the trained rows. */
} sparse_variant;

struct sparse_workload {
    const bench *bench;
    const sparse_variant *variant;
    size_t round_keys, key_count;
    size_t baseline_steps, corf_steps; /* How many steps each has taken. */
    uint64_t *keys;
    float *pulled, *gradients;
    baseline_table *baseline;
    corf_table *table;
};

static corf_status draw_zipf(sparse_workload *self)
{
    TRY(draw_zipf_ranks(self->bench->rows, self->keys, self->key_count));
    for (size_t i = 0; i < self->key_count; i++)
        self->keys[i] = key_of_rank(self->keys[i]);
    return CORF_OK;
}

static corf_status draw_uniform(sparse_workload *self)
{
    for (size_t i = 0; i < self->key_count; i++)
        self->keys[i] = key_of_rank((uint64_t)(uniform_draw(i) * self->bench->rows));
    return CORF_OK;
}

static corf_status draw_new(sparse_workload *self)
{
    for (size_t i = 0; i < self->key_count; i++)
        self->keys[i] = key_of_rank(self->bench->rows + i);
    return CORF_OK;
}

static corf_status fill_tables(sparse_workload *self)
{
    uint32_t rows = self->bench->rows;
    for (uint32_t i = 0; i < rows && !self->variant->is_only_checked; i++)
        baseline_add(self->baseline, key_to_fill(i, rows));
    return fill_with_zeros(self->table, rows);
}

static const uint64_t *keys_of_step(const sparse_workload *self, size_t step)
{
    return self->keys + step * STEP_KEYS % self->key_count;
}

size_t sparse_steps_in_round(const sparse_workload *self)
{
    return self->round_keys / STEP_KEYS;
}

static void take_baseline_steps(sparse_workload *self, size_t count)
{
    for (; count > 0; count--)
        baseline_step(self->baseline, keys_of_step(self, self->baseline_steps++), self->pulled,
                      self->gradients);
}

corf_status sparse_take_steps(sparse_workload *self, size_t count)
{
    for (; count > 0; count--) {
        const uint64_t *keys = keys_of_step(self, self->corf_steps++);
        TRY(corf_pull_sparse(self->table, keys, STEP_KEYS, self->pulled));
        TRY(corf_push_sparse(self->table, keys, STEP_KEYS, self->gradients));
        TRY(end_step(self->bench));
    }
    return CORF_OK;
}

static corf_status baseline_round(void *context)
{
    take_baseline_steps(context, sparse_steps_in_round(context));
    return CORF_OK;
}

static corf_status corf_round(void *context)
{
    return sparse_take_steps(context, sparse_steps_in_round(context));
}

/* Each stochastic rounding has a relative deviation of at most 2^-11, and they add up as a random
 * walk. This allows six times that. */
static float tolerance(const sparse_workload *self)
{
    return self->bench->dtype == CORF_FLOAT16 ? 6 * 0x1p-11F * sqrtf((float)self->corf_steps)
                                              : 1e-4F;
}

/* After the same steps, every row that was trained must agree but for rounding. */
corf_status sparse_check(sparse_workload *self)
{
    ASSERT(self->baseline_steps <= self->corf_steps);
    take_baseline_steps(self, self->corf_steps - self->baseline_steps);
    uint32_t dim = self->variant->dim;
    TRY(corf_flush(self->bench->comm));
    float most_error = tolerance(self);
    size_t trained = MIN(self->key_count, self->corf_steps * STEP_KEYS);
    for (size_t at = 0; at < trained; at += STEP_KEYS) {
        const uint64_t *keys = self->keys + at;
        TRY(corf_pull_sparse(self->table, keys, STEP_KEYS, self->pulled));
        for (size_t i = 0; i < STEP_KEYS; i++) {
            const float *expected = baseline_row(self->baseline, keys[i]);
            const float *found = self->pulled + i * dim;
            for (uint32_t d = 0; d < dim; d++)
                if (!(expected[d] < 0 && fabsf(found[d] / expected[d] - 1) < most_error))
                    return bench_fail(CORF_CORRUPT, "key %" PRIu64 " has %g where %g was expected",
                                      keys[i], found[d], expected[d]);
        }
    }
    return CORF_OK;
}

static size_t batch_size(const sparse_workload *self)
{
    return sizeof(float) * STEP_KEYS * self->variant->dim;
}

static corf_status make(const bench *bench, const sparse_variant *variant,
                        sparse_workload **workload)
{
    sparse_workload *self = *workload = malloc(sizeof *self);
    if (!self)
        return bench_fail_no_memory();
    *self = (sparse_workload){.bench = bench, .variant = variant};
    self->round_keys = steps_in_round(variant->steps, bench->rows) * STEP_KEYS;
    self->key_count = self->round_keys * (variant->adds_rows ? bench->rounds + 1 : 1);
    self->keys = pages_new(self->key_count * sizeof *self->keys);
    self->pulled = pages_new(2 * batch_size(self));
    size_t capacity = bench->rows + (variant->adds_rows ? self->key_count : 0);
    if (variant->is_only_checked)
        capacity = MIN(capacity, self->key_count);
    self->baseline = baseline_new(variant->dim, capacity);
    if (!self->keys || !self->pulled || !self->baseline)
        return bench_fail_no_memory();
    self->gradients = self->pulled + batch_size(self) / sizeof(float);
    for (size_t i = 0; i < (size_t)STEP_KEYS * variant->dim; i++)
        self->gradients[i] = (float)(0.005 + 0.01 * uniform_draw(i));
    TRY(variant->draw_keys(self));
    TRY(make_sparse_table(bench, variant->dim, &self->table));
    return fill_tables(self);
}

corf_status sparse_new(const bench *bench, sparse_workload **workload)
{
    static const sparse_variant checked = {NARROW, STANDARD_STEPS, .draw_keys = draw_zipf,
                                           .is_only_checked = true};
    return make(bench, &checked, workload);
}

void sparse_free(sparse_workload *self)
{
    if (!self)
        return;
    baseline_free(self->baseline);
    pages_free(self->pulled, 2 * batch_size(self));
    pages_free(self->keys, self->key_count * sizeof *self->keys);
    free(self);
}

corf_status measure_sparse(const bench *bench, measurement *result)
{
    static const sparse_variant variants[] = {
        [SPARSE_ZIPF] = {NARROW, STANDARD_STEPS, .draw_keys = draw_zipf},
        [SPARSE_UNIFORM] = {NARROW, 128, .draw_keys = draw_uniform},
        [SPARSE_WIDE] = {WIDE, 64, .draw_keys = draw_zipf},
        [SPARSE_NEW] = {NARROW, 24, .adds_rows = true, .draw_keys = draw_new},
    };
    sparse_workload *self;
    corf_status status = make(bench, &variants[bench->kind], &self);
    if (status == CORF_OK)
        status = run_race(
            bench,
            &(race){baseline_round, corf_round, self, .work = (double)self->round_keys / 1e6},
            result);
    if (status == CORF_OK)
        status = sparse_check(self);
    sparse_free(self);
    return status;
}
