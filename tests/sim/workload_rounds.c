/* Federated rounds. Each life pushes 1 to its own column of the round's row, so that a row shows
 * which updates its round has counted, and at what weights. */
#include <math.h>

#include "tests/sim/scenario.h"

enum { ROUNDS = 8 };

typedef enum fate { ABSENT, UNSURE, COUNTED } fate;

static corf_round_options plan;
static fate fates[ROUNDS][MOST_LIVES];

static void begin(void)
{
    memset(fates, 0, sizeof fates);
    scenario.options.mode = CORF_SYNC;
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

static corf_status open_table(life *self, corf_table **table)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = MOST_LIVES;
    options.optimizer = corf_sum();
    CALL(self, corf_sparse_table(self->comm, "rounds", &options, table));
    return CORF_OK;
}

static corf_status join_round(life *self, corf_table *table, uint64_t round)
{
    EXPECT(&self->process, round < ROUNDS, "it is told to join a round after the last");
    fate *own = &fates[round][self->number];
    EXPECT(&self->process, *own != COUNTED, "it is told to join a round that has been committed");
    float update[MOST_LIVES] = {0};
    update[self->number] = 1;
    life_think(self);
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

static corf_status train(life *self)
{
    corf_table *table;
    TRY(open_table(self, &table));
    corf_round_report report = {.samples = samples_of(self->number), .compute = self->number % 3};
    for (corf_round_order order;;) {
        CALL(self, corf_round_next(self->comm, &plan, &report, &order));
        if (order.verdict == CORF_FINISH)
            return CORF_OK;
        if (order.verdict == CORF_JOIN)
            TRY(join_round(self, table, order.round));
    }
}

static void check_round(const life *self, unsigned round, const float *row)
{
    uint64_t total = 0;
    for (unsigned number = 0; number < MOST_LIVES; number++)
        total += row[number] != 0 ? samples_of(number) : 0;
    EXPECT(&self->process, total > 0, "round %u has no update", round);
    for (unsigned number = 0; number < MOST_LIVES; number++) {
        fate told = fates[round][number];
        float weight = (float)samples_of(number) / (float)total;
        EXPECT(&self->process, row[number] != 0 ? told != ABSENT : told != COUNTED,
               "life %u was told the opposite of what became of its update in round %u", number,
               round);
        EXPECT(&self->process, row[number] == 0 || fabsf(row[number] - weight) < 1e-6F,
               "life %u has a weight of %g in round %u, not %g", number, row[number], round,
               weight);
    }
}

static corf_status audit(life *self)
{
    corf_table *table;
    TRY(open_table(self, &table));
    for (uint64_t round = 0; round < ROUNDS; round++) {
        float row[MOST_LIVES];
        CALL(self, corf_pull_sparse(table, &round, 1, row));
        check_round(self, (unsigned)round, row);
    }
    return CORF_OK;
}

static corf_status watch(life *self)
{
    return open_table(self, &(corf_table *){NULL});
}

const workload rounds_workload = {"rounds", begin, train, watch, audit, false};
