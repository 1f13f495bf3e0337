/* Plain SYNC steps, checkpoints and scans, in a job that may be rolled back. Every step adds 1 to
 * every row, so the rows tell the step. */
#include "tests/sim/scenario.h"

enum { ROWS = 30, WEIGHTS = 4096 + 5, LATE_STEP = 2 };

typedef struct handles {
    corf_table *counts, *late;
} handles;

static struct {
    unsigned steps;
    float saved; /* a checkpoint has been confirmed at this step */
    handles of[MOST_INCARNATIONS];
    uint64_t keys[ROWS];
    float weights[WEIGHTS];
} shared;

static void begin(void)
{
    memset(&shared, 0, sizeof shared);
    scenario.options.mode = CORF_SYNC;
    scenario.job.folder = FOLDER_IDENTITY;
    scenario.may_lose_data = chance(80);
    scenario.folder_fails = false;
    shared.steps = (unsigned)random_between(4, 30);
    for (size_t i = 0; i < ROWS; i++)
        shared.keys[i] = i;
    for (size_t i = 0; i < WEIGHTS; i++)
        shared.weights[i] = (float)i + 1;
}

static corf_status open_counts(incarnation *self)
{
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.dim = 1;
    options.dtype = shared.steps % 2 ? CORF_FLOAT16 : CORF_FLOAT32; /* either holds the counts */
    options.optimizer = corf_sum();
    CALL(self, corf_sparse_table(self->comm, "counts", &options, &shared.of[self->number].counts));
    return CORF_OK;
}

/* A table that may be newer than the checkpoint keeps its first values. */
static corf_status check_late_table(incarnation *self)
{
    corf_table **late = &shared.of[self->number].late;
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.axes = 1;
    options.shape[0] = WEIGHTS;
    options.init = corf_values(shared.weights);
    if (*late == NULL)
        CALL(self, corf_dense_table(self->comm, "late", &options, late));
    float weights[WEIGHTS];
    CALL(self, corf_pull_dense(*late, weights, WEIGHTS));
    for (size_t i = 0; i < WEIGHTS; i++)
        EXPECT(&self->process, weights[i] == shared.weights[i],
               "a table has lost its first values");
    return CORF_OK;
}

static corf_status read_step(incarnation *self, float *step)
{
    float rows[ROWS];
    float saved =
        incarnation_is_excused(self) || self->options.role == CORF_CLIENT ? 0 : shared.saved;
    uint64_t known = corf_global_step(self->comm);
    uint64_t rollbacks = corf_rollbacks(self->comm);
    CALL(self, corf_pull_sparse(shared.of[self->number].counts, shared.keys, ROWS, rows));
    *step = rows[0];
    for (size_t i = 0; i < ROWS; i++)
        EXPECT(&self->process, rows[i] == *step, "rows are at steps %g and %g", *step, rows[i]);
    EXPECT(&self->process, *step >= saved, "it reads step %g, though %g was saved", *step, saved);
    EXPECT(&self->process, *step >= (float)known || corf_rollbacks(self->comm) > rollbacks,
           "it reads step %g at step %u, and is told of no rollback", *step, (unsigned)known);
    return CORF_OK;
}

/* CORF_ROLLED_BACK unless the step that it has read is saved. */
static corf_status save(incarnation *self, float step, uint64_t rollbacks)
{
    CALL(self, corf_checkpoint(self->comm, NULL));
    if (corf_rollbacks(self->comm) != rollbacks)
        return CORF_ROLLED_BACK;
    shared.saved = MAX(shared.saved, step);
    return CORF_OK;
}

static corf_status take_step(incarnation *self, bool *done)
{
    float step;
    uint64_t rollbacks = corf_rollbacks(self->comm);
    TRY(read_step(self, &step));
    if (step >= (float)shared.steps || chance(15))
        TRY(save(self, step, rollbacks));
    *done = step >= (float)shared.steps;
    if (*done)
        return CORF_OK;
    if (step >= LATE_STEP)
        TRY(check_late_table(self));
    if (chance(70))
        CALL(self, corf_prefetch(shared.of[self->number].counts, shared.keys, ROWS));
    float ones[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        ones[i] = 1;
    CALL(self, corf_push_sparse(shared.of[self->number].counts, shared.keys, ROWS, ones));
    incarnation_think(self);
    CALL(self, corf_step(self->comm));
    EXPECT(&self->process, corf_rollbacks(self->comm) == rollbacks,
           "a step has succeeded across a rollback");
    EXPECT(&self->process,
           corf_global_step(self->comm) > (uint64_t)step || corf_rollbacks(self->comm) > rollbacks,
           "a step has not counted");
    return CORF_OK;
}

static corf_status train(incarnation *self)
{
    TRY(open_counts(self));
    for (bool done = false; !done;) {
        corf_status status = take_step(self, &done);
        EXPECT(&self->process, status != CORF_ROLLED_BACK || corf_rollbacks(self->comm) > 0,
               "it is told of a rollback that has not happened");
        if (status != CORF_ROLLED_BACK)
            TRY(status);
    }
    return CORF_OK;
}

static corf_status read_scan(incarnation *self, corf_scan *scan)
{
    uint32_t seen = 0;
    corf_status status = CORF_OK;
    while (status == CORF_OK) {
        const uint64_t *keys;
        const void *rows;
        size_t count = 0;
        ATTEMPT(self, status, corf_scan_next(scan, &keys, &rows, &count));
        for (size_t i = 0; status == CORF_OK && i < count; i++) {
            EXPECT(&self->process, keys[i] < ROWS && !(seen >> keys[i] & 1), "a row comes twice");
            EXPECT(&self->process, ((const float *)rows)[i] == (float)corf_scan_step(scan),
                   "a scan has a row of another step than its own");
            seen |= 1U << keys[i];
        }
        incarnation_think(self);
    }
    EXPECT(&self->process,
           status != CORF_DONE || seen == (corf_scan_step(scan) > 0 ? (1U << ROWS) - 1 : 0),
           "a scan has left rows out");
    return status;
}

static corf_status scan_counts(incarnation *self)
{
    corf_scan *scan;
    CALL(self, corf_scan_open(shared.of[self->number].counts, 0, &scan));
    corf_status status = read_scan(self, scan);
    corf_scan_close(scan);
    return status;
}

static corf_status watch(incarnation *self)
{
    TRY(open_counts(self));
    for (int round = 0; round < 6; round++) {
        TRY(read_step(self, &(float){0}));
        corf_status status = scan_counts(self);
        if (status != CORF_DONE && status != CORF_ROLLED_BACK && status != CORF_UNAVAILABLE)
            return status;
    }
    return CORF_OK;
}

static corf_status audit(incarnation *self)
{
    TRY(open_counts(self));
    float step;
    TRY(read_step(self, &step));
    EXPECT(&self->process,
           step >= (float)shared.steps && step == (float)corf_global_step(self->comm),
           "the rows are at step %g in the end", step);
    corf_status status = scan_counts(self);
    return status == CORF_DONE ? CORF_OK : status;
}

const workload rollbacks_workload = {"rollbacks", begin, train, watch, audit, false};
