#include "tools/bench/bench.h"

#include <inttypes.h>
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

void sum_up(double *floors, double *values, uint32_t rounds, figures *figures)
{
    double ratios[MOST_ROUNDS];
    for (uint32_t i = 0; i < rounds; i++)
        ratios[i] = values[i] / floors[i];
    figures->value = median(values, rounds);
    figures->least = values[0];
    figures->most = values[rounds - 1];
    figures->floor = median(floors, rounds);
    figures->ratio = median(ratios, rounds);
}

static corf_status read_wall_clock(void *context, nanoseconds *now)
{
    (void)context;
    *now = clock_now();
    return CORF_OK;
}

static corf_status time_round(const race *race, corf_status (*run)(void *),
                              corf_status (*clock)(void *, nanoseconds *), double *figure)
{
    nanoseconds began, ended;
    TRY(clock(race->context, &began));
    TRY(run(race->context));
    TRY(clock(race->context, &ended));
    double rate = race->work / to_seconds(ended - began);
    *figure = race->is_time ? 1 / rate : rate;
    return CORF_OK;
}

static corf_status await_turn(const bench *bench, const char *news)
{
    if (!bench->is_paced)
        return CORF_OK;
    puts(news);
    fflush(stdout);
    for (int letter; (letter = getchar()) != '\n';)
        if (letter == EOF)
            return bench_fail(CORF_ABORTED, "the input ended while --paced waited for a line");
    return CORF_OK;
}

corf_status run_race(const bench *bench, const race *race, figures *figures)
{
    double floors[MOST_ROUNDS], values[MOST_ROUNDS];
    TRY(race->floor(race->context));
    TRY(race->corf(race->context));
    TRY(await_turn(bench, "ready"));
    for (uint32_t i = 0; i < bench->rounds; i++) {
        TRY(time_round(race, race->floor, read_wall_clock, &floors[i]));
        TRY(time_round(race, race->corf, race->clock ? race->clock : read_wall_clock, &values[i]));
        char news[64];
        snprintf(news, sizeof news, "round %g %g", values[i], floors[i]);
        TRY(await_turn(bench, news));
    }
    sum_up(floors, values, bench->rounds, figures);
    return CORF_OK;
}

/* A private cluster takes its options from the environment, where an empty one counts as unset. */
static void choose_number(const char *variable, uint64_t number)
{
    char text[24] = "";
    if (number > 0)
        snprintf(text, sizeof text, "%" PRIu64, number);
    setenv(variable, text, 1);
}

corf_status bench_start(bench *bench, uint32_t copies)
{
    choose_number("CORF_LOCAL_SERVERS", copies > 0 ? copies : bench->servers);
    choose_number("CORF_LOCAL_REPLICAS", copies > 0 ? copies : bench->replicas);
    choose_number("CORF_LOCAL_THREADS", bench->threads);
    choose_number("CORF_LOCAL_MEMORY", bench->memory);
    setenv("CORF_LOCAL_DATA_DIR", bench->data_dir != NULL ? bench->data_dir : "", 1);
    corf_options trainer = CORF_OPTIONS_INIT;
    trainer.coordinator = "local";
    trainer.mode = bench->mode;
    trainer.rank = 0;
    trainer.world_size = 1;
    bench->comm = NULL;
    return corf_start(&trainer, &bench->comm);
}

corf_status bench_report(const bench *bench, json_t **report)
{
    corf_options job = CORF_OPTIONS_INIT;
    job.coordinator = corf_coordinator(bench->comm);
    corf_status status = report_fetch(&job, report);
    return status == CORF_OK ? CORF_OK : corf_set_error(status, error_text());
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
