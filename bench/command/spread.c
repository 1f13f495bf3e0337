#include "bench/command/workloads.h"

#include "bench/command/baseline.h"
#include "bench/command/keys.h"
#include "bench/command/race.h"

#include <math.h>
#include <stdio.h>

enum { DISTINCT_KEYS = 25600, MANY_TABLES = 200, ROUND_STEPS = 64 };

/* One cluster's tables, which share the rows and each step's keys equally. */
typedef struct spread {
    const bench *bench;
    json_t *report;
    size_t table_count;
    uint32_t table_rows;
    size_t steps; /* How many it has taken. */
    corf_lookup lookups[MANY_TABLES];
    uint64_t keys[DISTINCT_KEYS];
    _Alignas(64) float pulled[DISTINCT_KEYS * NARROW];
    _Alignas(64) float gradients[DISTINCT_KEYS * NARROW];
} spread;

typedef struct spread_pair {
    spread plain, burdened;
} spread_pair;

/* With an accumulator too large to change, and its root as the rate, Adagrad does its usual work
 * and yet only adds the gradients up. Each table has a gradient of its own. */
static corf_status add_table(spread *self, size_t number)
{
    size_t count = DISTINCT_KEYS / self->table_count;
    size_t first = number * count;
    corf_lookup *lookup = &self->lookups[number];
    *lookup = (corf_lookup){.keys = self->keys + first,
                            .count = count,
                            .values = self->pulled + first * NARROW,
                            .gradients = self->gradients + first * NARROW};
    for (size_t i = 0; i < count * NARROW; i++)
        self->gradients[first * NARROW + i] = (float)(number + 1);
    char name[32];
    snprintf(name, sizeof name, "field-%zu", number);
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = NARROW;
    options.optimizer = corf_adagrad(0x1p30);
    options.optimizer.initial_accumulator = 0x1p60;
    TRY(corf_sparse_table(self->bench->comm, name, &options, &lookup->table));
    return fill_with_zeros(lookup->table, self->table_rows);
}

static corf_status prepare(spread *self, const bench *bench, size_t table_count)
{
    self->bench = bench;
    self->table_count = table_count;
    self->table_rows = divide_up(bench->rows, DISTINCT_KEYS) * (DISTINCT_KEYS / table_count);
    for (size_t i = 0; i < table_count; i++)
        TRY(add_table(self, i));
    return bench_report(bench, &self->report);
}

/* The steps in which every row is pushed once. */
static size_t steps_in_pass(const spread *self)
{
    return self->table_rows / self->lookups->count;
}

/* Each table goes round its rows from a start of its own, so that no two have the same keys. */
static corf_status pull_step(spread *self, size_t step)
{
    size_t count = self->lookups->count;
    for (size_t table = 0; table < self->table_count; table++) {
        size_t first = (step + table) % steps_in_pass(self) * count;
        for (size_t i = 0; i < count; i++)
            self->keys[table * count + i] = key_of_rank(first + i);
    }
    return corf_pull_many(self->bench->comm, self->lookups, self->table_count);
}

static corf_status take_round(spread *self)
{
    for (size_t left = steps_in_round(ROUND_STEPS, self->bench->rows); left > 0; left--) {
        TRY(pull_step(self, self->steps++));
        TRY(corf_push_many(self->bench->comm, self->lookups, self->table_count));
        TRY(corf_step(self->bench->comm));
    }
    return CORF_OK;
}

static corf_status check_sums(spread *self)
{
    size_t pass = steps_in_pass(self);
    for (size_t step = 0; step < pass; step++) {
        TRY(pull_step(self, step));
        size_t pushes = self->steps / pass + (step < self->steps % pass);
        for (size_t i = 0; i < COUNT_OF(self->pulled); i++) {
            double expected = -(double)pushes * self->gradients[i];
            if (!(fabs(self->pulled[i] - expected) <= fabs(expected) * 1e-4))
                return bench_fail(CORF_CORRUPT, "a row has the value %g where %g was expected",
                                  self->pulled[i], expected);
        }
    }
    return CORF_OK;
}

static corf_status plain_round(void *context)
{
    return take_round(&((spread_pair *)context)->plain);
}

static corf_status burdened_round(void *context)
{
    return take_round(&((spread_pair *)context)->burdened);
}

static corf_status read_plain_clock(void *context, nanoseconds *now)
{
    return bench_servers_time(((spread_pair *)context)->plain.report, now);
}

static corf_status read_burdened_clock(void *context, nanoseconds *now)
{
    return bench_servers_time(((spread_pair *)context)->burdened.report, now);
}

static corf_status race_pair(const bench *burdened, size_t table_count, bench *plain,
                             spread_pair *pair, measurement *result)
{
    TRY(bench_start(plain, 1));
    TRY(prepare(&pair->plain, plain, 1));
    TRY(prepare(&pair->burdened, burdened, table_count));
    race race = {plain_round,
                 burdened_round,
                 pair,
                 .work = (double)steps_in_round(ROUND_STEPS, plain->rows) / 1e3,
                 .is_time = true,
                 .clock = read_burdened_clock,
                 .baseline_clock = read_plain_clock};
    TRY(run_race(burdened, &race, result));
    TRY(check_sums(&pair->plain));
    return check_sums(&pair->burdened);
}

static corf_status measure_spread(const bench *burdened, size_t table_count, measurement *result)
{
    spread_pair *pair = pages_new(sizeof *pair);
    if (!pair)
        return bench_fail_no_memory();
    bench plain = *burdened;
    corf_status status = race_pair(burdened, table_count, &plain, pair, result);
    corf_free(plain.comm);
    json_decref(pair->plain.report);
    json_decref(pair->burdened.report);
    pages_free(pair, sizeof *pair);
    return status;
}

corf_status measure_many_tables(const bench *bench, measurement *result)
{
    return measure_spread(bench, MANY_TABLES, result);
}

corf_status measure_many_servers(const bench *bench, measurement *result)
{
    return measure_spread(bench, 1, result);
}
