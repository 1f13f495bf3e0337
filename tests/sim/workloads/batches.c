/* Batch loops, in every mode. Training a batch adds 1 to the trainer's column in each of the
 * batch's rows, so the table tells who has trained what, and how often. */
#include "tests/sim/scenario.h"
#include "tests/sim/workloads/loops.h"

enum { ROWS_A_BATCH = 3 };

static struct {
    course course;
    corf_table *tables[MOST_INCARNATIONS];
    uint8_t begun[MOST_EPOCHS][MOST_BATCHES][MOST_INCARNATIONS];
} shared;

static corf_status open_table(incarnation *self)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = MOST_INCARNATIONS;
    options.optimizer = corf_sum();
    options.reduce = CORF_REDUCE_SUM;
    CALL(self, corf_sparse_table(self->comm, "marks", &options, &shared.tables[self->number]));
    return CORF_OK;
}

static uint64_t key_of(unsigned epoch, unsigned batch, unsigned row)
{
    return ((uint64_t)epoch * MOST_BATCHES + batch) * ROWS_A_BATCH + row;
}

static corf_status mark(incarnation *self, unsigned epoch, unsigned batch)
{
    shared.begun[epoch][batch][self->number]++;
    for (unsigned row = 0; row < ROWS_A_BATCH; row++) {
        uint64_t key = key_of(epoch, batch, row);
        float gradient[MOST_INCARNATIONS] = {0};
        gradient[self->number] = 1;
        CALL(self, corf_push_sparse(shared.tables[self->number], &key, 1, gradient));
        if (chance(40))
            incarnation_think(self);
    }
    return CORF_OK;
}

/* Returns how often the batch has been trained in full. */
static float count_marks(const incarnation *self, unsigned epoch, unsigned batch,
                         float rows[ROWS_A_BATCH][MOST_INCARNATIONS])
{
    float times = 0;
    for (unsigned column = 0; column < MOST_INCARNATIONS; column++) {
        float least = rows[0][column];
        float most = least;
        for (unsigned row = 1; row < ROWS_A_BATCH; row++) {
            least = MIN(least, rows[row][column]);
            most = MAX(most, rows[row][column]);
        }
        EXPECT(&self->process, least >= 0 && most <= (float)shared.begun[epoch][batch][column],
               "incarnation %u has marked batch %u of epoch %u %u times, but the table says %g",
               column, batch, epoch, shared.begun[epoch][batch][column], most);
        EXPECT(&self->process, scenario.options.mode != CORF_SYNC || least == most,
               "part of batch %u of epoch %u has been applied", batch, epoch);
        times += least;
    }
    return times;
}

/* Whether a trainer that has seen all its loops through has begun the batch, for good. */
static bool was_surely_begun(unsigned epoch, unsigned batch)
{
    for (unsigned i = 0; i < incarnations_count() && !scenario.may_lose_data; i++)
        if (shared.begun[epoch][batch][i] > 0 && incarnation_numbered(i)->finished &&
            !incarnation_numbered(i)->left_a_loop)
            return true;
    return false;
}

static corf_status check_epoch(incarnation *self, unsigned epoch, bool over)
{
    unsigned batches = shared.course.batches;
    uint64_t keys[MOST_BATCHES * ROWS_A_BATCH];
    for (unsigned i = 0; i < batches * ROWS_A_BATCH; i++)
        keys[i] = key_of(epoch, 0, i);
    float rows[MOST_BATCHES][ROWS_A_BATCH][MOST_INCARNATIONS];
    CALL(self, corf_pull_sparse(shared.tables[self->number], keys, (size_t)batches * ROWS_A_BATCH,
                                rows[0][0]));

    bool complete = over && !shared.course.skipped[epoch] && !shared.course.stopped[epoch];
    float before = 1;
    for (unsigned batch = 0; batch < batches; batch++) {
        float times = count_marks(self, epoch, batch, rows[batch]);
        EXPECT(&self->process, times >= 1 || !complete, "batch %u of epoch %u has been lost", batch,
               epoch);
        EXPECT(&self->process,
               times >= 1 || !over || shared.course.skipped[epoch] ||
                   scenario.options.mode != CORF_SYNC || !was_surely_begun(epoch, batch),
               "batch %u of epoch %u had begun, and a stop has dropped it", batch, epoch);
        bool opens_step = batch % scenario.options.batches_per_step == 0;
        EXPECT(&self->process,
               scenario.options.mode != CORF_SYNC || times == before || (opens_step && times == 0),
               "batch %u of epoch %u counts %g times, and the one before it %g", batch, epoch,
               times, before);
        before = times;
    }
    return CORF_OK;
}

/* The end of a loop is a flush and a barrier. */
static corf_status end_epoch(incarnation *self, unsigned epoch)
{
    return check_epoch(self, epoch, true);
}

static void begin(void)
{
    memset(&shared, 0, sizeof shared);
    shared.course = (course){.train = mark, .end_epoch = end_epoch};
    shared.course.epochs = (unsigned)random_between(1, MOST_EPOCHS);
    shared.course.batches =
        (unsigned)PICK(0, 1, 5, 13, 13, MOST_BATCHES, MOST_BATCHES, MOST_BATCHES);
    shared.course.may_skip = chance(30);
    shared.course.may_stop = chance(30);
    scenario.may_lose_data = !scenario.folder_fails && chance(70);
    shared.course.is_like_loader = shared.course.may_stop && !scenario.may_lose_data;
}

static corf_status train(incarnation *self)
{
    TRY(open_table(self));
    return loops_run(self, &shared.course);
}

static corf_status watch(incarnation *self)
{
    TRY(open_table(self));
    for (int round = 0; round < 8; round++) {
        TRY(check_epoch(self, (unsigned)random_below(shared.course.epochs), false));
        incarnation_think(self);
    }
    return CORF_OK;
}

static corf_status audit(incarnation *self)
{
    TRY(open_table(self));
    for (unsigned epoch = 0; epoch < shared.course.epochs; epoch++)
        TRY(check_epoch(self, epoch, true));
    return CORF_OK;
}

const workload batches_workload = {"batches", begin, train, watch, audit, false};
