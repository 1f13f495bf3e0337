/* Steps that are meetings of several threads, in every mode. Each incarnation has a row, and each
 * of its threads adds 1 to its own column before each step. One more thread pushes when it likes.
 */
#include "tests/sim/scenario.h"

enum { STRAY = MOST_THREADS, COLUMNS, ROUNDS = 2 };

typedef struct team {
    corf_table *table;
    unsigned pushed[COLUMNS], sure[COLUMNS];

    /* Of this round, which ends when all threads have withdrawn. */
    unsigned before[MOST_THREADS], steps[MOST_THREADS], called[MOST_THREADS];
} team;

static team teams[MOST_INCARNATIONS];

static void begin(void)
{
    memset(teams, 0, sizeof teams);
    scenario.options.threads = (uint32_t)random_between(2, MOST_THREADS);
}

static corf_status open_table(incarnation *self)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = COLUMNS;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    CALL(self, corf_sparse_table(self->comm, "counts", &options, &teams[self->number].table));
    return CORF_OK;
}

static corf_status push(incarnation *self, unsigned column)
{
    team *ours = &teams[self->number];
    uint64_t key = self->number;
    float gradient[COLUMNS] = {0};
    gradient[column] = 1;
    ours->pushed[column]++;
    CALL(self, corf_push_sparse(ours->table, &key, 1, gradient));
    return CORF_OK;
}

static corf_status push_astray(incarnation *self)
{
    return push(self, STRAY);
}

static corf_status check_row(incarnation *self, unsigned number, const unsigned least[COLUMNS],
                             const unsigned most[COLUMNS])
{
    uint64_t key = number;
    float row[COLUMNS];
    CALL(self, corf_pull_sparse(teams[self->number].table, &key, 1, row));
    for (unsigned column = 0; column < COLUMNS; column++)
        EXPECT(&self->process,
               row[column] >= (float)least[column] && row[column] <= (float)most[column],
               "thread %u of %s has a count of %g, not of %u to %u", column,
               incarnation_numbered(number)->process.name, row[column], least[column],
               most[column]);
    return CORF_OK;
}

/* The next step cannot end without this thread, so whole steps show exactly this one's counts. */
static corf_status check_step(incarnation *self, unsigned step)
{
    team *ours = &teams[self->number];
    unsigned counts[COLUMNS] = {[STRAY] = UINT32_MAX};
    for (unsigned other = 0; other < self->options.threads; other++) {
        unsigned due = MIN(step, ours->steps[other]);
        EXPECT(&self->process, ours->called[other] >= due,
               "step %u has ended, but thread %u has only come to %u", step, other,
               ours->called[other]);
        counts[other] = ours->before[other] + due;
    }
    if (self->options.mode != CORF_SYNC && self->options.mode != CORF_HALF_ASYNC)
        return CORF_OK;
    memcpy(ours->sure, counts, MOST_THREADS * sizeof *counts);
    return check_row(self, self->number, ours->sure, counts);
}

static corf_status take_steps(incarnation *self, unsigned thread)
{
    team *ours = &teams[self->number];
    for (unsigned step = 1; step <= ours->steps[thread]; step++) {
        incarnation_think(self);
        TRY(push(self, thread));
        ours->called[thread] = step;
        CALL(self, corf_step(self->comm));
        TRY(check_step(self, step));
    }
    incarnation_think(self);
    CALL(self, corf_withdraw(self->comm));
    return CORF_OK;
}

static corf_status train(incarnation *self)
{
    TRY(open_table(self));
    team *ours = &teams[self->number];
    if (chance(50))
        incarnation_start_helper(self, push_astray);
    for (int round = 0; round < ROUNDS; round++) {
        for (unsigned thread = 0; thread < self->options.threads; thread++) {
            ours->before[thread] = ours->pushed[thread];
            ours->steps[thread] = (unsigned)PICK(thread == 0, 3, 6, 6);
            ours->called[thread] = 0;
        }
        TRY(incarnation_run_threads(self, take_steps));
        TRY(incarnation_dismiss_helper(self));
    }
    return CORF_OK;
}

static corf_status watch(incarnation *self)
{
    TRY(open_table(self));
    for (unsigned number = 0; number < incarnations_count(); number++) {
        TRY(check_row(self, number, (unsigned[COLUMNS]){0}, teams[number].pushed));
        incarnation_think(self);
    }
    return CORF_OK;
}

static corf_status audit(incarnation *self)
{
    TRY(open_table(self));
    for (unsigned number = 0; number < incarnations_count(); number++) {
        const team *theirs = &teams[number];
        const unsigned *least =
            incarnation_numbered(number)->finished ? theirs->pushed : theirs->sure;
        TRY(check_row(self, number, least, theirs->pushed));
    }
    return CORF_OK;
}

const workload threads_workload = {"threads", begin, train, watch, audit, false};
