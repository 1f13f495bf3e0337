#include "bench/command/workloads.h"

#include "bench/command/baseline.h"
#include "bench/command/race.h"
#include "bench/command/sparse.h"
#include "common/base/locate.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_MOVE (600 * SECOND)
#define WATCH_FOR_STALLS SECOND

enum { POLLS_IN_ROUND = 4 };

/* ---- Two clusters side by side ---- */

typedef struct cluster_pair {
    sparse_workload *plain, *burdened;
} cluster_pair;

static corf_status take_round(sparse_workload *training)
{
    return sparse_take_steps(training, sparse_steps_in_round(training));
}

/* This takes as many steps as the plain cluster's round, which may be the shorter. */
static corf_status burdened_round(void *context)
{
    const cluster_pair *pair = context;
    return sparse_take_steps(pair->burdened, sparse_steps_in_round(pair->plain));
}

static corf_status plain_round(void *context)
{
    return take_round(((cluster_pair *)context)->plain);
}

static corf_status race_pair(const bench *burdened, bench *plain, cluster_pair *pair,
                             measurement *result)
{
    TRY(bench_start(plain, 1));
    TRY(sparse_new(plain, &pair->plain));
    TRY(sparse_new(burdened, &pair->burdened));
    race race = {plain_round, burdened_round, pair,
                 .work = (double)sparse_steps_in_round(pair->plain) * STEP_KEYS / 1e6};
    TRY(run_race(burdened, &race, result));
    TRY(sparse_check(pair->plain));
    return sparse_check(pair->burdened);
}

corf_status measure_burden(const bench *burdened, measurement *result)
{
    bench plain = *burdened;
    plain.rows = burdened->plain_rows;
    cluster_pair pair = {0};
    corf_status status = race_pair(burdened, &plain, &pair, result);
    sparse_free(pair.plain);
    sparse_free(pair.burdened);
    corf_free(plain.comm);
    return status;
}

/* ---- One more server, which comes and goes ---- */

typedef struct churn_workload {
    const bench *bench;
    sparse_workload *training;
    size_t servers; /* This does not count the guest. */
    pid_t guest;    /* The process of the server that comes and goes, or 0. */
} churn_workload;

typedef corf_status churn_round(churn_workload *self, double *baseline, double *value);

static corf_status start_guest(churn_workload *self)
{
    ASSERT(self->guest == 0);
    char path[PATH_MAX];
    char *const arguments[] = {path,
                               "--log-level=error",
                               "--listen=127.0.0.1:0",
                               "--coordinator",
                               (char *)corf_coordinator(self->bench->comm),
                               NULL};
    corf_status status = locate_program("corf-server", "/proc/self/exe", path);
    if (status != CORF_OK)
        return corf_set_error(status, error_text());
    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0)
        return bench_fail(CORF_LIMIT, "cannot start %s: %s", path, strerror(errno));
    if (child == 0) {
        /* The server must not outlive this process, which may have died already. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent)
            execv(path, arguments);
        _exit(127);
    }
    self->guest = child;
    return CORF_OK;
}

static void kill_guest(churn_workload *self)
{
    if (self->guest == 0)
        return;
    kill(self->guest, SIGKILL);
    waitpid(self->guest, NULL, 0);
    self->guest = 0;
}

/* This sums some steps, and the time that they took. */
typedef struct step_total {
    size_t steps;
    nanoseconds time;
} step_total;

static corf_status add_steps(churn_workload *self, size_t count, step_total *sum)
{
    nanoseconds start = clock_now();
    TRY(sparse_take_steps(self->training, count));
    sum->steps += count;
    sum->time += clock_now() - start;
    return CORF_OK;
}

static double rate_of(step_total sum)
{
    return (double)sum.steps * STEP_KEYS / 1e6 / to_seconds(sum.time);
}

/* Waits until the job is at rest on so many servers. With `during`, it trains meanwhile. */
static corf_status await_rest(churn_workload *self, size_t servers, step_total *during)
{
    size_t steps = divide_up(sparse_steps_in_round(self->training), POLLS_IN_ROUND);
    for (nanoseconds start = clock_now(); clock_now() - start < LONGEST_MOVE;) {
        json_t *report;
        TRY(bench_report(self->bench, &report));
        bool is_moving = json_integer_value(json_object_get(report, "moving_partitions")) > 0;
        size_t present = json_array_size(json_object_get(report, "servers"));
        json_decref(report);
        if (!is_moving && present == servers)
            return CORF_OK;
        if (present < servers && waitpid(self->guest, NULL, WNOHANG) != 0) {
            self->guest = 0;
            return bench_fail(CORF_UNAVAILABLE, "the server that was to join has ended");
        }
        if (during)
            TRY(add_steps(self, steps, is_moving ? during : &(step_total){0}));
        else
            poll(NULL, 0, 50);
    }
    return bench_fail(CORF_TIMEOUT, "the partitions are still moving after %g s",
                      to_seconds(LONGEST_MOVE));
}

/* Half the rows go to a newcomer, and come back as it is drained. */
static corf_status move_round(churn_workload *self, double *baseline, double *value)
{
    step_total at_rest = {0}, moving = {0};
    size_t round = sparse_steps_in_round(self->training);
    TRY(add_steps(self, round, &at_rest));
    TRY(start_guest(self));
    TRY(await_rest(self, self->servers + 1, &moving));
    kill(self->guest, SIGTERM);
    TRY(await_rest(self, self->servers, &moving));
    kill_guest(self);
    TRY(add_steps(self, round, &at_rest));
    if (moving.steps == 0)
        return bench_fail(CORF_INVALID, "the move was too short to be seen; use more --rows");
    *baseline = rate_of(at_rest);
    *value = rate_of(moving);
    return CORF_OK;
}

static corf_status find_longest_step(churn_workload *self, double *milliseconds)
{
    nanoseconds longest = 0;
    for (nanoseconds start = clock_now(); clock_now() - start < WATCH_FOR_STALLS;) {
        step_total step = {0};
        TRY(add_steps(self, 1, &step));
        longest = MAX(longest, step.time);
    }
    *milliseconds = to_seconds(longest) * 1e3;
    return CORF_OK;
}

static corf_status failover_round(churn_workload *self, double *baseline, double *value)
{
    TRY(start_guest(self));
    TRY(await_rest(self, self->servers + 1, NULL));
    TRY(find_longest_step(self, baseline));
    kill(self->guest, SIGKILL);
    TRY(find_longest_step(self, value));
    kill_guest(self);
    return await_rest(self, self->servers, NULL);
}

static corf_status take_rounds(churn_workload *self, churn_round *round, measurement *result)
{
    double baselines[MOST_ROUNDS], values[MOST_ROUNDS];
    TRY(sparse_new(self->bench, &self->training));
    TRY(take_round(self->training));
    for (uint32_t i = 0; i < self->bench->rounds; i++)
        TRY(round(self, &baselines[i], &values[i]));
    sum_up(baselines, values, self->bench->rounds, result);
    return sparse_check(self->training);
}

static corf_status run_churn(const bench *bench, size_t servers, churn_round *round,
                             measurement *result)
{
    churn_workload self = {bench, .servers = servers};
    corf_status status = take_rounds(&self, round, result);
    kill_guest(&self);
    sparse_free(self.training);
    return status;
}

corf_status measure_move(const bench *bench, measurement *result)
{
    return run_churn(bench, 1, move_round, result);
}

corf_status measure_failover(const bench *bench, measurement *result)
{
    return run_churn(bench, 2, failover_round, result);
}
