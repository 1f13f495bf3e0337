/* The workloads of corf bench. Each is a function here and a row of the table in command.c.
 *
 * A workload gets a trainer on a private cluster of its own. It times Corf and a floor, which does
 * the same work with nothing that could be avoided, in turns, and checks what Corf computed.
 * Failures are left in corf_last_error(). */
#ifndef CORF_TOOLS_BENCH_BENCH_H
#define CORF_TOOLS_BENCH_BENCH_H

#include "common/clock.h"
#include "tools/report.h"

enum { MOST_ROUNDS = 99, STANDARD_ROWS = 4000000, LARGE = 10 /* times the rows */ };

typedef struct bench {
    corf_comm *comm;
    corf_mode mode;
    uint32_t rounds, rows;
    uint32_t servers, replicas, threads; /* the last is 0 for a server's own choice */
    uint64_t memory;                     /* 0: no limit */
    const char *data_dir;
    bool is_paced;
} bench;

typedef struct figures {
    double value, least, most; /* the median and the extremes of the rounds */
    double floor, ratio;       /* medians too, of the floor and of value / floor; 0 if none */
} figures;

corf_status measure_sparse(const bench *bench, figures *figures);
corf_status measure_sparse_uniform(const bench *bench, figures *figures);
corf_status measure_sparse_wide(const bench *bench, figures *figures);
corf_status measure_sparse_new(const bench *bench, figures *figures);
corf_status measure_sparse_large(const bench *large, figures *figures);
corf_status measure_replicas(const bench *replicated, figures *figures);
corf_status measure_move(const bench *bench, figures *figures);
corf_status measure_failover(const bench *bench, figures *figures);
corf_status measure_dense(const bench *bench, figures *figures);
corf_status measure_latency(const bench *bench, figures *figures);
corf_status measure_memory(const bench *bench, figures *figures);
corf_status measure_cpu(const bench *bench, figures *figures);

/* Two ways to do one round of the same work. */
typedef struct race {
    corf_status (*floor)(void *context);
    corf_status (*corf)(void *context);
    void *context;
    double work;  /* in a round; the figure is work per second */
    bool is_time; /* or its inverse */
    /* If set, Corf's rounds are timed by this in place of the wall clock. */
    corf_status (*clock)(void *context, nanoseconds *now);
} race;

/* Runs a round to warm up, and times the next bench->rounds. If paced, it prints "ready" after the
 * first and "round CORF FLOOR" after the others, and each time waits for a line of input. */
corf_status run_race(const bench *bench, const race *race, figures *figures);

/* Makes figures of the rounds' results, which it sorts. */
void sum_up(double *floors, double *values, uint32_t rounds, figures *figures);

/* Sets bench->comm to a trainer on a new cluster. That has `copies` servers, which each hold every
 * row; or with 0, whatever the user has asked for. */
corf_status bench_start(bench *bench, uint32_t copies);

/* The job's status, for json_decref(). */
corf_status bench_report(const bench *bench, json_t **report);

typedef enum path { OVER_TCP, OVER_SHARED_MEMORY, PATHS } path;

/* Finds out which way bench->comm's requests really travel. */
corf_status observe_path(const bench *bench, path *found);

/* Ends a step as the mode would have it: but for GEO, its pushes are applied on return. */
corf_status end_step(const bench *bench);

/* Makes workload S's table, for the caller to fill. */
corf_status make_sparse_table(const bench *bench, uint32_t dim, corf_table **table);

#define LEARNING_RATE 0.05F

/* As fail(), but for corf_last_error(). */
#define bench_fail(status, ...) corf_set_error(fail(status, __VA_ARGS__), error_text())
#define bench_fail_no_memory() (corf_set_error(CORF_NO_MEMORY, "out of memory"), CORF_NO_MEMORY)

/* Zeroed, resident and in huge pages if the system has them; NULL if there is no memory. The
 * second takes NULL. */
void *pages_new(size_t size);
void pages_free(void *pages, size_t size);

#endif
