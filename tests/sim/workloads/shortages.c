/* Servers' machines run short of memory for a while, whether they are heads, replicas or learners.
 * Each incarnation adds 1 to one of its own rows in each step, and often to a new row. A step that
 * is refused must leave no trace, and one that is accepted must reach every copy. */
#include "tests/sim/scenario.h"

enum { STEPS = 24, ROWS = STEPS };

/* A SYNC step also adds 1 to the row's twin, which is likely to be on another server. */
enum { TWIN = MOST_INCARNATIONS * ROWS };

/* A row's value lies between these counts. They differ while a step's fate is unknown. */
typedef struct counts {
    corf_table *table;
    unsigned least[ROWS], most[ROWS];
} counts;

static counts incarnations[MOST_INCARNATIONS];

static void begin(void)
{
    memset(incarnations, 0, sizeof incarnations);
    scenario.options.mode = (corf_mode)PICK(CORF_ASYNC, CORF_SYNC, CORF_HALF_ASYNC);
    scenario.shortages = 50;
    scenario.faults *= 2;
    scenario.interruptions = 0;
}

static corf_status open_table(incarnation *self)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = 1;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    CALL(self,
         corf_sparse_table(self->comm, "counts", &options, &incarnations[self->number].table));
    return CORF_OK;
}

static corf_status check_rows(incarnation *self, unsigned owner, bool sees_all)
{
    counts before = incarnations[owner];
    uint64_t keys[2 * ROWS];
    for (unsigned row = 0; row < ROWS; row++) {
        keys[row] = owner * ROWS + row;
        keys[ROWS + row] = keys[row] + TWIN;
    }
    float values[2 * ROWS];
    CALL(self, corf_pull_sparse(incarnations[self->number].table, keys, COUNT_OF(keys), values));
    for (unsigned row = 0; row < ROWS; row++) {
        unsigned least = sees_all ? before.least[row] : 0;
        unsigned most = MAX(before.most[row], incarnations[owner].most[row]);
        EXPECT(&self->process,
               values[row] >= (float)least && values[row] <= (float)most + !sees_all,
               "row %u of %s is %g, and not %u to %u", row,
               incarnation_numbered(owner)->process.name, values[row], least, most);
        EXPECT(&self->process,
               scenario.options.mode != CORF_SYNC || values[row] == values[ROWS + row],
               "half of a step of %s has been applied", incarnation_numbered(owner)->process.name);
    }
    return CORF_OK;
}

static corf_status push_and_step(incarnation *self, unsigned row)
{
    uint64_t key = self->number * ROWS + row;
    uint64_t keys[] = {key, key + TWIN};
    size_t count = self->options.mode == CORF_SYNC ? 2 : 1;
    CALL(self, corf_push_sparse(incarnations[self->number].table, keys, count, (float[]){1, 1}));
    CALL(self, corf_step(self->comm));
    CALL(self, corf_flush(self->comm));
    return CORF_OK;
}

static corf_status take_step(incarnation *self, unsigned row)
{
    counts *own = &incarnations[self->number];
    own->most[row]++;
    corf_status status = push_and_step(self, row);
    if (status == CORF_OK)
        own->least[row]++;
    if (status != CORF_NO_MEMORY && status != CORF_LIMIT)
        return status;
    EXPECT(&self->process, servers_have_been_short(), "no server was short: %s", error_text());
    own->most[row]--;
    if (self->options.mode != CORF_ASYNC)
        CALL(self, corf_drop_step(self->comm));
    return CORF_OK;
}

static corf_status train(incarnation *self)
{
    TRY(open_table(self));
    for (unsigned step = 0; step < STEPS; step++) {
        TRY(take_step(self, chance(60) ? step : (unsigned)random_below(step + 1)));
        TRY(check_rows(self, self->number, true));
        incarnation_think(self);
    }
    return CORF_OK;
}

/* Pulls go on through a shortage. */
static corf_status watch(incarnation *self)
{
    TRY(open_table(self));
    for (unsigned owner = 0; owner < incarnations_count(); owner++) {
        TRY(check_rows(self, owner, false));
        incarnation_think(self);
    }
    return CORF_OK;
}

static corf_status audit(incarnation *self)
{
    TRY(open_table(self));
    for (unsigned owner = 0; owner < incarnations_count(); owner++)
        TRY(check_rows(self, owner, true));
    return CORF_OK;
}

const workload shortages_workload = {"shortages", begin, train, watch, audit, false};
