/* An interleaved A/B timing: Corf and its baseline take turns at the same work, so that noise from
 * the rest of the machine falls on both. */
#pragma once

#include "bench/command/bench.h"
#include "common/base/clock.h"

enum { MOST_ROUNDS = 99 };

typedef struct race {
    /* Each of these does one round of the work. */
    corf_status (*baseline)(void *context);
    corf_status (*corf)(void *context);
    void *context;
    double work;  /* The work in a round. The result is work per second. */
    bool is_time; /* The result is the inverse of that. */
    /* If set, these time Corf's rounds and the baseline's, in place of the wall clock. */
    corf_status (*clock)(void *context, nanoseconds *now);
    corf_status (*baseline_clock)(void *context, nanoseconds *now);
} race;

/* Runs a round to warm up, and times the next bench->rounds. If paced, it prints "ready" after the
 * first and "round CORF FLOOR" after the others, and each time waits for a line of input. */
corf_status run_race(const bench *bench, const race *race, measurement *result);

/* Summarises the results of the rounds. It sorts both arrays. */
void sum_up(double *baselines, double *values, uint32_t rounds, measurement *result);
