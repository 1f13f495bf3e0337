/* Federated rounds. Each incarnation pushes 1 to its own column of the round's row, so that a row
 * shows which updates its round has counted, and at what weights. A last column takes the count of
 * rollbacks, to show which holding of the round that was. */
#include <math.h>

#include "tests/sim/scenario.h"

enum { ROUNDS = 8, MOST_ROLLBACKS = 32, WIDTH = MOST_INCARNATIONS + 1 };

typedef enum fate { ABSENT, UNSURE, COUNTED } fate;

static corf_round_options plan;
static fate fates[MOST_ROLLBACKS][ROUNDS][MOST_INCARNATIONS];

static void begin(void)
{
    memset(fates, 0, sizeof fates);
    scenario.options.mode = CORF_SYNC;
    scenario.may_lose_data = scenario.job.folder != 0 && !scenario.folder_fails;
    plan = (corf_round_options)CORF_ROUND_OPTIONS_INIT;
    plan.rounds = ROUNDS;
    plan.select = (corf_selection)PICK(CORF_SELECT_ALL, CORF_SELECT_RANDOM, CORF_SELECT_FASTEST);
    plan.share = 0.6;
    plan.deadline = (double)PICK(1, 5, 100) / 10;
}

static uint64_t samples_of(unsigned number)
{
    return 3 * number + 1;
}

static corf_status open_table(incarnation *self, corf_table **table)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = WIDTH;
    options.optimizer = corf_sum();
    CALL(self, corf_sparse_table(self->comm, "rounds", &options, table));
    return CORF_OK;
}

static corf_status join_round(incarnation *self, corf_table *table, uint64_t round)
{
    EXPECT(&self->process, round < ROUNDS, "it is told to join a round after the last");
    uint64_t rollbacks = scenario.past_rollbacks + corf_rollbacks(self->comm);
    must(rollbacks < MOST_ROLLBACKS);
    fate *own = &fates[rollbacks][round][self->number];
    EXPECT(&self->process, *own != COUNTED, "it is told to join a round that has been committed");
    float update[WIDTH] = {[MOST_INCARNATIONS] = (float)rollbacks};
    update[self->number] = 1;
    incarnation_think(self);
    CALL(self, corf_push_sparse(table, &round, 1, update));
    if (chance(20))
        fiber_sleep(random_between(0, SECOND));
    *own = UNSURE;
    corf_status status;
    ATTEMPT(self, status, corf_step(self->comm));
    if (status != CORF_OK && status != CORF_CONFLICT)
        return status;
    *own = status == CORF_OK ? COUNTED : ABSENT;
    return CORF_OK;
}

/* CORF_DONE when the rounds are over and, if they might be lost, saved. */
static corf_status follow_order(incarnation *self, corf_table *table, uint64_t told)
{
    corf_round_report report = {.samples = samples_of(self->number), .compute = self->number % 3};
    corf_round_order order;
    CALL(self, corf_round_next(self->comm, &plan, &report, &order));
    EXPECT(&self->process, corf_rollbacks(self->comm) == told,
           "it has an order, and has not been told of a rollback");
    if (order.verdict == CORF_JOIN)
        TRY(join_round(self, table, order.round));
    bool finishes = order.verdict == CORF_FINISH;
    if (scenario.may_lose_data && (finishes || chance(20))) {
        corf_status status;
        ATTEMPT(self, status, corf_checkpoint(self->comm, NULL));
        TRY(status == CORF_ROLLED_BACK ? CORF_OK : status); /* the next report says so too */
        finishes &= corf_rollbacks(self->comm) == told;
    }
    return finishes ? CORF_DONE : CORF_OK;
}

static corf_status train(incarnation *self)
{
    uint64_t told = corf_rollbacks(self->comm);
    corf_table *table;
    TRY(open_table(self, &table));
    for (;;) {
        corf_status status = follow_order(self, table, told);
        if (status == CORF_ROLLED_BACK) {
            EXPECT(&self->process, corf_rollbacks(self->comm) > told,
                   "it is told twice of one rollback");
            told = corf_rollbacks(self->comm);
        } else if (status != CORF_OK) {
            return status == CORF_DONE ? CORF_OK : status;
        }
    }
}

static void check_round(const incarnation *self, unsigned round, const float *row)
{
    long rollbacks = lroundf(row[MOST_INCARNATIONS]);
    EXPECT(&self->process, fabsf(row[MOST_INCARNATIONS] - (float)rollbacks) < 1e-4F,
           "round %u has updates from both sides of a rollback", round);
    uint64_t total = 0;
    for (unsigned number = 0; number < MOST_INCARNATIONS; number++)
        total += row[number] != 0 ? samples_of(number) : 0;
    EXPECT(&self->process, total > 0, "round %u has no update", round);
    for (unsigned number = 0; number < MOST_INCARNATIONS; number++) {
        fate told = fates[rollbacks][round][number];
        float weight = (float)samples_of(number) / (float)total;
        EXPECT(&self->process, row[number] != 0 ? told != ABSENT : told != COUNTED,
               "incarnation %u was told the opposite of what became of its update in round %u",
               number, round);
        EXPECT(&self->process, row[number] == 0 || fabsf(row[number] - weight) < 1e-6F,
               "incarnation %u has a weight of %g in round %u, not %g", number, row[number], round,
               weight);
    }
}

static corf_status audit(incarnation *self)
{
    corf_table *table;
    TRY(open_table(self, &table));
    for (uint64_t round = 0; round < ROUNDS; round++) {
        float row[WIDTH];
        CALL(self, corf_pull_sparse(table, &round, 1, row));
        check_round(self, (unsigned)round, row);
    }
    return CORF_OK;
}

static corf_status watch(incarnation *self)
{
    return open_table(self, &(corf_table *){NULL});
}

const workload rounds_workload = {"rounds", begin, train, watch, audit, false};
