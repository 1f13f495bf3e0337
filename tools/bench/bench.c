#include "tools/bench/bench.h"

#include "common/clock.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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

static corf_status time_round(const race *race, corf_status (*run)(void *, uint32_t),
                              uint32_t round, double *figure)
{
    nanoseconds began = clock_now();
    TRY(run(race->context, round));
    double rate = race->work / to_seconds(clock_now() - began);
    *figure = race->is_time ? 1 / rate : rate;
    return CORF_OK;
}

corf_status run_race(const bench *bench, const race *race, figures *figures)
{
    double floors[MOST_ROUNDS], values[MOST_ROUNDS], ratios[MOST_ROUNDS];
    TRY(race->floor(race->context, 0));
    TRY(race->corf(race->context, 0));
    for (uint32_t i = 0; i < bench->rounds; i++) {
        TRY(time_round(race, race->floor, i + 1, &floors[i]));
        TRY(time_round(race, race->corf, i + 1, &values[i]));
        ratios[i] = values[i] / floors[i];
    }
    figures->value = median(values, bench->rounds);
    figures->least = values[0];
    figures->most = values[bench->rounds - 1];
    figures->floor = median(floors, bench->rounds);
    figures->ratio = median(ratios, bench->rounds);
    return CORF_OK;
}

corf_status end_step(const bench *bench)
{
    return bench->mode == CORF_ASYNC ? corf_flush(bench->comm) : corf_step(bench->comm);
}

corf_status make_sparse_table(const bench *bench, uint32_t dim, corf_table **table)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = dim;
    options.optimizer = corf_adagrad(LEARNING_RATE);
    return corf_sparse_table(bench->comm, "rows", &options, table);
}

void *pages_new(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size, MADV_HUGEPAGE);
    return memset(pages, 0, size);
}

void pages_free(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}
