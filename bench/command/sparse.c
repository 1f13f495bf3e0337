/* Workload S and its variants: pull a batch of keys, push a gradient for each, wait. */
#include "tools/bench/sparse.h"

#include "common/base.h"
#include "tools/bench/floor.h"
#include "tools/bench/keys.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct variant {
    uint32_t dim, steps;
    bool adds_rows; /* each round has keys of its own; otherwise all have the same */
    corf_status (*draw_keys)(sparse *self);
    bool is_only_checked; /* its floor is not timed, and need hold only the rows that are trained */
} variant;

struct sparse {
    const bench *bench;
    const variant *variant;
    size_t round_keys, key_count;
    size_t floor_steps, corf_steps; /* taken so far */
    uint64_t *keys;
    float *pulled, *gradients;
    floor_table *floor;
    corf_table *table;
};

static corf_status draw_zipf(sparse *self)
{
    TRY(draw_zipf_ranks(self->bench->rows, self->keys, self->key_count));
    for (size_t i = 0; i < self->key_count; i++)
        self->keys[i] = key_of_rank(self->keys[i]);
    return CORF_OK;
}

static corf_status draw_uniform(sparse *self)
{
    for (size_t i = 0; i < self->key_count; i++)
        self->keys[i] = key_of_rank((uint64_t)(uniform_draw(i) * self->bench->rows));
    return CORF_OK;
}

static corf_status draw_new(sparse *self)
{
    for (size_t i = 0; i < self->key_count; i++)
        self->keys[i] = key_of_rank(self->bench->rows + i);
    return CORF_OK;
}

static corf_status fill_tables(sparse *self)
{
    uint32_t rows = self->bench->rows;
    for (uint32_t i = 0; i < rows && !self->variant->is_only_checked; i++)
        floor_add(self->floor, key_to_fill(i, rows));
    return fill_with_zeros(self->table, rows);
}

static const uint64_t *keys_of_step(const sparse *self, size_t step)
{
    return self->keys + step * STEP_KEYS % self->key_count;
}

size_t sparse_steps_in_round(const sparse *self)
{
    return self->round_keys / STEP_KEYS;
}

static void take_floor_steps(sparse *self, size_t count)
{
    for (; count > 0; count--)
        floor_step(self->floor, keys_of_step(self, self->floor_steps++), self->pulled,
                   self->gradients);
}

corf_status sparse_take_steps(sparse *self, size_t count)
{
    for (; count > 0; count--) {
        const uint64_t *keys = keys_of_step(self, self->corf_steps++);
        TRY(corf_pull_sparse(self->table, keys, STEP_KEYS, self->pulled));
        TRY(corf_push_sparse(self->table, keys, STEP_KEYS, self->gradients));
        TRY(end_step(self->bench));
    }
    return CORF_OK;
}

static corf_status floor_round(void *context)
{
    take_floor_steps(context, sparse_steps_in_round(context));
    return CORF_OK;
}

static corf_status corf_round(void *context)
{
    return sparse_take_steps(context, sparse_steps_in_round(context));
}

/* After the same steps, every row that was trained must agree but for rounding. */
corf_status sparse_check(sparse *self)
{
    take_floor_steps(self, self->corf_steps - self->floor_steps);
    uint32_t dim = self->variant->dim;
    TRY(corf_flush(self->bench->comm));
    size_t trained = MIN(self->key_count, self->corf_steps * STEP_KEYS);
    for (size_t at = 0; at < trained; at += STEP_KEYS) {
        const uint64_t *keys = self->keys + at;
        TRY(corf_pull_sparse(self->table, keys, STEP_KEYS, self->pulled));
        for (size_t i = 0; i < STEP_KEYS; i++) {
            const float *expected = floor_row(self->floor, keys[i]);
            const float *found = self->pulled + i * dim;
            for (uint32_t d = 0; d < dim; d++)
                if (!(expected[d] < 0 && fabsf(found[d] / expected[d] - 1) < 1e-4F))
                    return bench_fail(CORF_CORRUPT, "key %" PRIu64 " has %g where %g was expected",
                                      keys[i], found[d], expected[d]);
        }
    }
    return CORF_OK;
}

static size_t batch_size(const sparse *self)
{
    return sizeof(float) * STEP_KEYS * self->variant->dim;
}

static corf_status make(const bench *bench, const variant *variant, sparse **made)
{
    sparse *self = *made = malloc(sizeof *self);
    if (!self)
        return bench_fail_no_memory();
    *self = (sparse){.bench = bench, .variant = variant};
    self->round_keys = steps_in_round(variant->steps, bench->rows) * STEP_KEYS;
    self->key_count = self->round_keys * (variant->adds_rows ? bench->rounds + 1 : 1);
    self->keys = pages_new(self->key_count * sizeof *self->keys);
    self->pulled = pages_new(2 * batch_size(self));
    size_t capacity = bench->rows + (variant->adds_rows ? self->key_count : 0);
    if (variant->is_only_checked)
        capacity = MIN(capacity, self->key_count);
    self->floor = floor_new(variant->dim, capacity);
    if (!self->keys || !self->pulled || !self->floor)
        return bench_fail_no_memory();
    self->gradients = self->pulled + batch_size(self) / sizeof(float);
    for (size_t i = 0; i < (size_t)STEP_KEYS * variant->dim; i++)
        self->gradients[i] = (float)(0.005 + 0.01 * uniform_draw(i));
    TRY(variant->draw_keys(self));
    TRY(make_sparse_table(bench, variant->dim, &self->table));
    return fill_tables(self);
}

corf_status sparse_new(const bench *bench, sparse **made)
{
    static const variant checked = {NARROW, STANDARD_STEPS, .draw_keys = draw_zipf,
                                    .is_only_checked = true};
    return make(bench, &checked, made);
}

void sparse_free(sparse *self)
{
    if (!self)
        return;
    floor_free(self->floor);
    pages_free(self->pulled, 2 * batch_size(self));
    pages_free(self->keys, self->key_count * sizeof *self->keys);
    free(self);
}

static corf_status race_with_floor(sparse *self, figures *figures)
{
    race race = {floor_round, corf_round, self, .work = (double)self->round_keys / 1e6};
    TRY(run_race(self->bench, &race, figures));
    return sparse_check(self);
}

static corf_status measure(const bench *bench, const variant *variant, figures *figures)
{
    sparse *self;
    corf_status status = make(bench, variant, &self);
    if (status == CORF_OK)
        status = race_with_floor(self, figures);
    sparse_free(self);
    return status;
}

corf_status measure_sparse(const bench *bench, figures *figures)
{
    return measure(bench, &(variant){NARROW, STANDARD_STEPS, .draw_keys = draw_zipf}, figures);
}

corf_status measure_sparse_uniform(const bench *bench, figures *figures)
{
    return measure(bench, &(variant){NARROW, 128, .draw_keys = draw_uniform}, figures);
}

corf_status measure_sparse_wide(const bench *bench, figures *figures)
{
    return measure(bench, &(variant){WIDE, 64, .draw_keys = draw_zipf}, figures);
}

corf_status measure_sparse_new(const bench *bench, figures *figures)
{
    return measure(bench, &(variant){NARROW, 24, .adds_rows = true, .draw_keys = draw_new},
                   figures);
}
