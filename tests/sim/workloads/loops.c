#include "tests/sim/workloads/loops.h"

#include "tests/sim/scenario.h"

static corf_batches *open_loops[MOST_INCARNATIONS];

static corf_status reserve(incarnation *self)
{
    uint64_t batch;
    corf_status status;
    ATTEMPT(self, status, corf_batches_reserve(open_loops[self->number], &batch));
    return status == CORF_DONE ? CORF_OK : status;
}

/* As an optimizer's step does. CORF_DONE if that has ended the loop. */
static corf_status end_step(incarnation *self, corf_batches *loop)
{
    corf_status status;
    ATTEMPT(self, status, corf_batches_step(loop));
    if (status == CORF_OK && chance(20))
        incarnation_think(self);
    return status;
}

/* CORF_OK if the trainer breaks out early. */
static corf_status go_through(incarnation *self, course *plan, unsigned epoch, corf_batches *loop)
{
    int64_t style = PICK(0, 0, 1, 2, 3, 3);
    bool ends_steps = scenario.options.mode == CORF_SYNC && chance(50);
    if (plan->is_like_loader && scenario.options.mode == CORF_SYNC) {
        style = 3;
        ends_steps = true;
    }
    if (style == 1)
        incarnation_start_helper(self, reserve);
    for (;;) {
        for (int64_t ahead = style == 2 ? PICK(0, 1, 3) : 0; ahead > 0; ahead--)
            TRY(reserve(self));
        uint64_t batch;
        corf_status status;
        ATTEMPT(self, status, corf_batches_next(loop, &batch));
        if (status == CORF_ROLLED_BACK && self->left_a_loop)
            continue;
        TRY(status);
        EXPECT(&self->process, batch < plan->batches, "it was given a batch beyond the last");
        trace(&self->process, "trains batch %u of epoch %u", (unsigned)batch, epoch);
        if (style == 3)
            TRY(reserve(self));
        bool breaks = chance(3) && scenario_take_fault();
        if (!breaks || chance(50))
            TRY(plan->train(self, epoch, (unsigned)batch));
        if (breaks)
            return CORF_OK;
        if (ends_steps)
            TRY(end_step(self, loop));
        if (plan->may_stop && chance(ends_steps ? 10 : 2)) {
            plan->stopped[epoch] = true;
            CALL(self, corf_batches_stop(loop));
        }
    }
}

static corf_status run_epoch(incarnation *self, course *plan, unsigned epoch, bool *completed)
{
    corf_batches *loop;
    CALL(self, corf_batches_open(self->comm, plan->batches, epoch, &loop));
    open_loops[self->number] = loop;
    corf_status status = go_through(self, plan, epoch, loop);
    TRY(incarnation_dismiss_helper(self));
    *completed = status == CORF_DONE;
    if (!*completed)
        TRY(status);
    self->left_a_loop |= !*completed;
    self->quit = !*completed && chance(40);
    if (self->quit && chance(50))
        return CORF_OK; /* corf_stop() leaves the loop */
    self->interruptible = false;
    CALL(self, corf_batches_close(loop));
    self->interruptible = true;
    return CORF_OK;
}

corf_status loops_run(incarnation *self, course *plan)
{
    for (unsigned epoch = 0; epoch < plan->epochs && !self->quit;) {
        bool completed;
        TRY(run_epoch(self, plan, epoch, &completed));
        bool skips = !completed && plan->may_skip && chance(50);
        plan->skipped[epoch] |= skips;
        if (completed && plan->end_epoch != NULL)
            TRY(plan->end_epoch(self, epoch));
        epoch += completed || skips;
    }
    return CORF_OK;
}
