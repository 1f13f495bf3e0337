#include "bench/command/workloads.h"

#include "bench/command/baseline.h"
#include "bench/command/keys.h"
#include "bench/command/race.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TRAINERS = 16, STEP_VALUES = STEP_KEYS * NARROW };

typedef struct cpu_workload cpu_workload;

typedef struct trainer_thread {
    const cpu_workload *workload;
    corf_comm *comm;
    corf_table *table;
    float *pulled;
    pthread_t thread;
    corf_status status;
    char error[ERROR_TEXT_SIZE];
} trainer_thread;

struct cpu_workload {
    const bench *bench;
    json_t *report;
    size_t count; /* The number of trainers. */
    trainer_thread trainers[MOST_TRAINERS];
    size_t steps; /* The steps of all trainers together in a round. */
    baseline_table *baseline;
    uint32_t *draws; /* How often each rank is drawn in a round. */
    uint64_t keys[STANDARD_STEPS * STEP_KEYS];
    _Alignas(64) float ones[STEP_VALUES];
    _Alignas(64) float pulled[MOST_TRAINERS][STEP_VALUES];
};

static corf_status take_share(trainer_thread *self)
{
    const cpu_workload *workload = self->workload;
    for (size_t step = (size_t)(self - workload->trainers); step < workload->steps;
         step += workload->count) {
        const uint64_t *keys = workload->keys + step * STEP_KEYS;
        TRY(corf_pull_sparse(self->table, keys, STEP_KEYS, self->pulled));
        TRY(corf_push_sparse(self->table, keys, STEP_KEYS, workload->ones));
        TRY(corf_flush(self->comm));
    }
    return CORF_OK;
}

static void *run_trainer(void *context)
{
    trainer_thread *self = context;
    self->status = take_share(self);
    if (self->status != CORF_OK)
        snprintf(self->error, sizeof self->error, "%s", corf_last_error());
    return NULL;
}

static corf_status corf_round(void *context)
{
    cpu_workload *self = context;
    corf_status status = CORF_OK;
    size_t started = 0;
    for (; started < self->count; started++) {
        trainer_thread *next = &self->trainers[started];
        int error = pthread_create(&next->thread, NULL, run_trainer, next);
        if (error) {
            status = bench_fail(CORF_UNAVAILABLE, "cannot start a thread: %s", strerror(error));
            break;
        }
    }
    for (size_t i = 0; i < started; i++) {
        pthread_join(self->trainers[i].thread, NULL);
        if (status == CORF_OK && self->trainers[i].status != CORF_OK)
            status = corf_set_error(self->trainers[i].status, self->trainers[i].error);
    }
    return status;
}

static corf_status baseline_round(void *context)
{
    cpu_workload *self = context;
    for (size_t step = 0; step < self->steps; step++)
        baseline_step(self->baseline, self->keys + step * STEP_KEYS, self->pulled[0], self->ones);
    return CORF_OK;
}

static corf_status read_servers_clock(void *context, nanoseconds *now)
{
    return bench_servers_time(((cpu_workload *)context)->report, now);
}

/* The trainers' pushes arrive in any order. With an accumulator too large to change, and its root
 * as the rate, Adagrad does its usual work and yet only counts them. */
static corf_status join(cpu_workload *self, size_t number)
{
    trainer_thread *trainer = &self->trainers[number];
    trainer->workload = self;
    trainer->pulled = self->pulled[number];
    if (number == 0) {
        trainer->comm = self->bench->comm;
    } else {
        corf_options options = CORF_OPTIONS_INIT;
        options.coordinator = corf_coordinator(self->bench->comm);
        TRY(corf_start(&options, &trainer->comm));
    }
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = NARROW;
    options.optimizer = corf_adagrad(0x1p30);
    options.optimizer.initial_accumulator = 0x1p60;
    return corf_sparse_table(trainer->comm, "rows", &options, &trainer->table);
}

static corf_status prepare(cpu_workload *self)
{
    uint32_t rows = self->bench->rows;
    TRY(bench_report(self->bench, &self->report));
    self->count = MIN(MOST_TRAINERS, json_array_size(json_object_get(self->report, "servers")));
    self->steps = MAX(self->count, steps_in_round(STANDARD_STEPS, rows));
    self->baseline = baseline_new(NARROW, rows);
    self->draws = calloc(rows, sizeof *self->draws);
    if (!self->baseline || !self->draws)
        return bench_fail_no_memory();
    TRY(draw_zipf_ranks(rows, self->keys, self->steps * STEP_KEYS));
    for (size_t i = 0; i < self->steps * STEP_KEYS; i++) {
        self->draws[self->keys[i]]++;
        self->keys[i] = key_of_rank(self->keys[i]);
    }
    for (size_t i = 0; i < STEP_VALUES; i++)
        self->ones[i] = 1;
    for (uint32_t i = 0; i < rows; i++)
        baseline_add(self->baseline, key_to_fill(i, rows));
    for (size_t i = 0; i < self->count; i++)
        TRY(join(self, i));
    return fill_with_zeros(self->trainers[0].table, rows);
}

static corf_status check_counts(cpu_workload *self)
{
    uint32_t rows = self->bench->rows;
    for (uint32_t first = 0; first < rows; first += STEP_KEYS) {
        uint32_t count = MIN(STEP_KEYS, rows - first);
        for (uint32_t i = 0; i < count; i++)
            self->keys[i] = key_of_rank(first + i);
        TRY(corf_pull_sparse(self->trainers[0].table, self->keys, count, self->pulled[0]));
        for (size_t i = 0; i < (size_t)count * NARROW; i++) {
            size_t rank = first + i / NARROW;
            double expected = (double)self->draws[rank] * (self->bench->rounds + 1);
            double found = -self->pulled[0][i];
            if (!(fabs(found - expected) <= expected * 1e-4))
                return bench_fail(CORF_CORRUPT, "a row has had %g pushes where %g were expected",
                                  found, expected);
        }
    }
    return CORF_OK;
}

static corf_status train(cpu_workload *self, measurement *result)
{
    TRY(prepare(self));
    race race = {baseline_round,
                 corf_round,
                 self,
                 .work = (double)self->steps * STEP_KEYS / 1e9,
                 .is_time = true,
                 .clock = read_servers_clock};
    TRY(run_race(self->bench, &race, result));
    TRY(check_counts(self));
    for (size_t i = 1; i < self->count; i++)
        TRY(corf_stop(self->trainers[i].comm));
    return CORF_OK;
}

corf_status measure_cpu(const bench *bench, measurement *result)
{
    cpu_workload *self = pages_new(sizeof *self);
    if (!self)
        return bench_fail_no_memory();
    self->bench = bench;
    corf_status status = train(self, result);
    for (size_t i = 1; i < self->count; i++)
        corf_free(self->trainers[i].comm);
    json_decref(self->report);
    baseline_free(self->baseline);
    free(self->draws);
    pages_free(self, sizeof *self);
    return status;
}
