/* What every workload of `corf bench` is given: its settings, and a trainer on a private cluster.
 *
 * A workload times Corf in turns with a baseline, which does the same work with nothing that could
 * be avoided, and then checks what Corf computed. The command's output calls the baseline the
 * floor. A workload is a function, and a row of the table in command.c.
 *
 * Everything here leaves its error message in corf_last_error(), as libcorf does. */
#pragma once

#include "common/base/base.h"
#include "common/base/clock.h"
#include "common/base/error.h"

#include <jansson.h>

enum { STANDARD_ROWS = 4000000 };

#define LEARNING_RATE 0.05F

typedef enum sparse_kind { SPARSE_ZIPF, SPARSE_UNIFORM, SPARSE_WIDE, SPARSE_NEW } sparse_kind;

typedef struct bench {
    corf_comm *comm;
    corf_mode mode;
    sparse_kind kind; /* The variant of workload S. */
    corf_type dtype;  /* That of its table. */
    bool is_row_wise; /* Its Adagrad is. */
    uint32_t rounds, rows;
    uint32_t plain_rows; /* What --rows says. A large workload has more `rows`. */
    uint32_t servers, replicas;
    uint32_t threads; /* With 0, each server chooses. */
    uint64_t memory;  /* With 0, there is no limit. */
    const char *data_dir;
    bool is_paced;
    bool is_distant; /* The servers advertise the delay proxy's host, and `comm` is a client. */
} bench;

/* This is what a workload finds. All but `least` and `most` are medians over the timed rounds. */
typedef struct measurement {
    double value, least, most;
    double baseline, ratio; /* The ratio is value / baseline. */
} measurement;

/* Sets bench->comm to a trainer on a new cluster. That has `full_replicas` servers, each of which
 * holds every row. With 0, it has what the settings say. */
corf_status bench_start(bench *bench, uint32_t full_replicas);

/* Gives the job's status, which the caller gives to json_decref(). */
corf_status bench_report(const bench *bench, json_t **report);

/* The process id of an entry in the status's list of servers. */
int bench_server_process(const json_t *servers, size_t index);

/* Sums the CPU time of all threads of a status's servers, in user and kernel mode. */
corf_status bench_servers_time(const json_t *report, nanoseconds *now);

/* Ends a step as the mode would. Except in GEO, its pushes have been applied when this returns. */
corf_status end_step(const bench *bench);

/* Makes workload S's table, for the caller to fill. */
corf_status make_sparse_table(const bench *bench, uint32_t dim, corf_table **table);

/* These are fail() and fail_no_memory() for corf_last_error(). */
#define bench_fail(status, ...) corf_set_error(fail(status, __VA_ARGS__), error_text())
#define bench_fail_no_memory() (corf_set_error(CORF_NO_MEMORY, "out of memory"), CORF_NO_MEMORY)

/* Returns memory that is zeroed, resident and in huge pages if the system has them, or NULL.
 * pages_free() takes NULL. */
void *pages_new(size_t size);
void pages_free(void *pages, size_t size);
