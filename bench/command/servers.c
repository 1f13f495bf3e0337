/* What replicas, more rows, moves and a server's death cost workload S. The floor is S without
 * them. */
#include "common/base.h"
#include "common/clock.h"
#include "common/locate.h"
#include "tools/bench/floor.h"
#include "tools/bench/sparse.h"
#include "tools/run/family.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#define LONGEST_MOVE (600 * SECOND)
#define WATCH_FOR_STALLS SECOND

enum { LOOKS_IN_ROUND = 4 };

/* ---- Two clusters side by side ---- */

typedef struct rivals {
    sparse *plain, *burdened;
} rivals;

static corf_status take_round(sparse *training)
{
    return sparse_take_steps(training, sparse_steps_in_round(training));
}

/* As many steps as the other's, which may have fewer in a round. */
static corf_status burdened_round(void *context)
{
    const rivals *both = context;
    return sparse_take_steps(both->burdened, sparse_steps_in_round(both->plain));
}

static corf_status plain_round(void *context)
{
    return take_round(((rivals *)context)->plain);
}

static corf_status race_rivals(const bench *burdened, bench *plain, rivals *both, figures *figures)
{
    TRY(bench_start(plain, 1));
    TRY(sparse_new(plain, &both->plain));
    TRY(sparse_new(burdened, &both->burdened));
    race race = {plain_round, burdened_round, both,
                 .work = (double)sparse_steps_in_round(both->plain) * STEP_KEYS / 1e6};
    TRY(run_race(burdened, &race, figures));
    TRY(sparse_check(both->plain));
    return sparse_check(both->burdened);
}

static corf_status race_with_plain(const bench *burdened, uint32_t plain_rows, figures *figures)
{
    bench plain = *burdened;
    plain.rows = plain_rows;
    rivals both = {0};
    corf_status status = race_rivals(burdened, &plain, &both, figures);
    sparse_free(both.plain);
    sparse_free(both.burdened);
    corf_free(plain.comm);
    return status;
}

corf_status measure_replicas(const bench *replicated, figures *figures)
{
    return race_with_plain(replicated, replicated->rows, figures);
}

corf_status measure_sparse_large(const bench *large, figures *figures)
{
    return race_with_plain(large, large->rows / LARGE, figures);
}

/* ---- One more server, which comes and goes ---- */

typedef struct trial {
    const bench *bench;
    sparse *training;
    size_t servers; /* without the guest */
    pid_t guest;    /* or 0 */
} trial;

typedef corf_status trial_round(trial *self, double *floor, double *value);

static void prepare_nothing(const void *context)
{
    (void)context;
}

static corf_status start_guest(trial *self)
{
    char path[PATH_MAX];
    char *const arguments[] = {path,
                               "--log-level=error",
                               "--listen=127.0.0.1:0",
                               "--coordinator",
                               (char *)corf_coordinator(self->bench->comm),
                               NULL};
    corf_status status = locate_program("corf-server", "/proc/self/exe", path);
    if (status == CORF_OK)
        status = family_spawn(arguments, prepare_nothing, NULL, &self->guest);
    return status == CORF_OK ? CORF_OK : corf_set_error(status, error_text());
}

static void kill_guest(trial *self)
{
    if (self->guest == 0)
        return;
    kill(self->guest, SIGKILL);
    waitpid(self->guest, NULL, 0);
    self->guest = 0;
}

/* The steps that were taken while partitions moved, and their time. */
typedef struct tally {
    size_t steps;
    nanoseconds time;
} tally;

static corf_status add_steps(trial *self, size_t count, tally *sum)
{
    nanoseconds began = clock_now();
    TRY(sparse_take_steps(self->training, count));
    sum->steps += count;
    sum->time += clock_now() - began;
    return CORF_OK;
}

static double rate_of(tally sum)
{
    return (double)sum.steps * STEP_KEYS / 1e6 / to_seconds(sum.time);
}

/* Waits until the job is at rest on so many servers. With `during`, it trains meanwhile. */
static corf_status await_rest(trial *self, size_t servers, tally *during)
{
    size_t steps = divide_up(sparse_steps_in_round(self->training), LOOKS_IN_ROUND);
    for (nanoseconds began = clock_now(); clock_now() - began < LONGEST_MOVE;) {
        json_t *report;
        TRY(bench_report(self->bench, &report));
        bool is_moving = report_integer(report, "moving_partitions") > 0;
        size_t present = json_array_size(json_object_get(report, "servers"));
        json_decref(report);
        if (!is_moving && present == servers)
            return CORF_OK;
        if (present < servers && waitpid(self->guest, NULL, WNOHANG) != 0) {
            self->guest = 0;
            return bench_fail(CORF_UNAVAILABLE, "the server that was to join has ended");
        }
        if (during)
            TRY(add_steps(self, steps, is_moving ? during : &(tally){0}));
        else
            poll(NULL, 0, 50);
    }
    return bench_fail(CORF_TIMEOUT, "the partitions are still moving after %g s",
                      to_seconds(LONGEST_MOVE));
}

/* Half the rows go to a newcomer, and come back as it is drained. */
static corf_status move_round(trial *self, double *floor, double *value)
{
    tally at_rest = {0}, moving = {0};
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
    *floor = rate_of(at_rest);
    *value = rate_of(moving);
    return CORF_OK;
}

static corf_status find_longest_step(trial *self, double *milliseconds)
{
    nanoseconds longest = 0;
    for (nanoseconds began = clock_now(); clock_now() - began < WATCH_FOR_STALLS;) {
        tally step = {0};
        TRY(add_steps(self, 1, &step));
        longest = MAX(longest, step.time);
    }
    *milliseconds = to_seconds(longest) * 1e3;
    return CORF_OK;
}

static corf_status failover_round(trial *self, double *floor, double *value)
{
    TRY(start_guest(self));
    TRY(await_rest(self, self->servers + 1, NULL));
    TRY(find_longest_step(self, floor));
    kill(self->guest, SIGKILL);
    TRY(find_longest_step(self, value));
    kill_guest(self);
    return await_rest(self, self->servers, NULL);
}

static corf_status take_rounds(trial *self, trial_round *round, figures *figures)
{
    double floors[MOST_ROUNDS], values[MOST_ROUNDS];
    TRY(sparse_new(self->bench, &self->training));
    TRY(take_round(self->training));
    for (uint32_t i = 0; i < self->bench->rounds; i++)
        TRY(round(self, &floors[i], &values[i]));
    sum_up(floors, values, self->bench->rounds, figures);
    return sparse_check(self->training);
}

static corf_status run_trial(const bench *bench, size_t servers, trial_round *round,
                             figures *figures)
{
    trial self = {bench, .servers = servers};
    corf_status status = take_rounds(&self, round, figures);
    kill_guest(&self);
    sparse_free(self.training);
    return status;
}

corf_status measure_move(const bench *bench, figures *figures)
{
    return run_trial(bench, 1, move_round, figures);
}

corf_status measure_failover(const bench *bench, figures *figures)
{
    return run_trial(bench, 2, failover_round, figures);
}
