#include "bench/command/race.h"

#include <stdio.h>
#include <stdlib.h>

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the samples. */
static double median(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare_doubles);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

void sum_up(double *baselines, double *values, uint32_t rounds, measurement *result)
{
    ASSERT(rounds > 0 && rounds <= MOST_ROUNDS);
    double ratios[MOST_ROUNDS];
    for (uint32_t i = 0; i < rounds; i++)
        ratios[i] = values[i] / baselines[i];
    result->value = median(values, rounds);
    result->least = values[0];
    result->most = values[rounds - 1];
    result->baseline = median(baselines, rounds);
    result->ratio = median(ratios, rounds);
}

static corf_status read_wall_clock(void *context, nanoseconds *now)
{
    (void)context;
    *now = clock_now();
    return CORF_OK;
}

static corf_status time_round(const race *race, corf_status (*run)(void *),
                              corf_status (*clock)(void *, nanoseconds *), double *sample)
{
    nanoseconds start, end;
    clock = clock ? clock : read_wall_clock;
    TRY(clock(race->context, &start));
    TRY(run(race->context));
    TRY(clock(race->context, &end));
    double rate = race->work / to_seconds(end - start);
    *sample = race->is_time ? 1 / rate : rate;
    return CORF_OK;
}

static corf_status await_turn(const bench *bench, const char *line)
{
    if (!bench->is_paced)
        return CORF_OK;
    puts(line);
    fflush(stdout);
    for (int letter; (letter = getchar()) != '\n';)
        if (letter == EOF)
            return bench_fail(CORF_ABORTED, "the input ended while --paced waited for a line");
    return CORF_OK;
}

corf_status run_race(const bench *bench, const race *race, measurement *result)
{
    ASSERT(bench->rounds <= MOST_ROUNDS);
    double baselines[MOST_ROUNDS], values[MOST_ROUNDS];
    TRY(race->baseline(race->context));
    TRY(race->corf(race->context));
    TRY(await_turn(bench, "ready"));
    for (uint32_t i = 0; i < bench->rounds; i++) {
        TRY(time_round(race, race->baseline, race->baseline_clock, &baselines[i]));
        TRY(time_round(race, race->corf, race->clock, &values[i]));
        char line[64];
        snprintf(line, sizeof line, "round %g %g", values[i], baselines[i]);
        TRY(await_turn(bench, line));
    }
    sum_up(baselines, values, bench->rounds, result);
    return CORF_OK;
}
