#include "communicator/training/steps.h"

#include "communicator/rpc/relay.h"

corf_status step_check_outside_loop(const comm_core *core, const char *what)
{
    if (!core->step.in_loop)
        return CORF_OK;
    return fail(CORF_INVALID, "%s cannot be inside a batch loop, which ends each batch itself",
                what);
}

corf_status step_take_channel(waiter *waiting)
{
    TRY(step_check_outside_loop(waiting->core, waiting->what));
    return control_take(waiting, CHANNEL_STEP);
}

static bool is_to_be_sealed(const step_state *step)
{
    return step->phase != STEP_SEALED && !step->is_undone;
}

static void seal(training *self)
{
    step_seal(&self->core->step, self->tables->writes.last_serial);
    progress_note_step(&self->core->progress, core_now(self->core));
}

/* Waits until the servers have as much of the sealed step as the mode requires. */
static corf_status await_writes(training *self, waiter *waiting)
{
    comm_core *core = self->core;
    step_state *step = &core->step;
    ASSERT(core->channel_is_taken[CHANNEL_STEP]);
    if (step->kind != STEPS_COUNTED && !step->is_undone)
        TRY(write_queue_await(&self->tables->writes, waiting, step->sealed.last_write));
    if (step_drop_undone(self))
        return core_fail_rolled_back(core);
    step_set_phase(step, STEP_OPEN);
    if (step->kind == STEPS_COMMITTED &&
        step->sealed.contribution <= core->failures.failed_contribution) {
        (void)failures_report(&core->failures, FAILED_WRITE); /* This failure stands for it. */
        return fail_within(failure_raise(&core->failures.last_rejection),
                           "this trainer's part of the step was dropped");
    }
    core->session.report.steps++;
    return CORF_OK;
}

corf_status step_finish(training *self, waiter *waiting)
{
    ASSERT(self->core->step.kind != STEPS_COMMITTED);
    if (is_to_be_sealed(&self->core->step)) {
        if (self->mode->end_step != NULL)
            TRY(self->mode->end_step(waiting, self->tables));
        seal(self);
    }
    return await_writes(self, waiting);
}

corf_status step_submit(training *self, waiter *waiting, Wire__Request *report, uint64_t commits)
{
    comm_core *core = self->core;
    ASSERT(core->step.kind == STEPS_COMMITTED);
    if (is_to_be_sealed(&core->step)) {
        TRY(core_check_running(core));
        TRY(session_withhold(&core->session, CHANNEL_STEP, report, (slice){0}, core_now(core)));
        seal(self);
        uint64_t contribution = core->step.sealed.contribution;
        if (contribution > core->failures.failed_contribution)
            relay_report(self->tables->router, core->session.calls[CHANNEL_STEP].request.header,
                         contribution);
        look_ahead_end_step(&self->tables->ahead, core->session.view.global_step + commits);
    }
    corf_status status = await_writes(self, waiting);
    if (status != CORF_OK && core->step.phase != STEP_SEALED)
        session_abandon(&core->session, CHANNEL_STEP);
    TRY(status);
    TRY(core_check_running(core));
    /* The coordinator may commit at once, so all of the contribution must be staged. */
    ASSERT_RULE(2, write_queue_is_done(&self->tables->writes, core->step.sealed.last_write));
    session_release(&core->session, CHANNEL_STEP, core_now(core));
    return CORF_OK;
}

static corf_status await_answer(waiter *waiting)
{
    TRY(control_await(waiting, CHANNEL_STEP));
    step_set_phase(&waiting->core->step, STEP_OPEN);
    return failure_raise(&waiting->core->session.calls[CHANNEL_STEP].outcome);
}

corf_status step_report(training *self, waiter *waiting)
{
    comm_core *core = self->core;
    if (!self->mode->bounds_staleness || core->options.staleness < 0)
        return CORF_OK;
    Wire__Step message = WIRE__STEP__INIT;
    message.steps = core->session.report.steps;
    TRY(control_send(core, CHANNEL_STEP, &REQUEST(STEP, step, &message)));
    step_set_phase(&core->step, STEP_REPORTED);
    return await_answer(waiting);
}

static corf_status finish_and_report(training *self, waiter *waiting)
{
    comm_core *core = self->core;
    if (core->step.kind != STEPS_COMMITTED) {
        TRY(step_finish(self, waiting));
        return step_report(self, waiting);
    }
    Wire__Step message = WIRE__STEP__INIT;
    message.steps = core->session.report.steps + 1;
    message.contribution = core->step.current.contribution;
    TRY(step_submit(self, waiting, &REQUEST(STEP, step, &message), 1));
    step_set_phase(&core->step, STEP_REPORTED);
    return await_answer(waiting);
}

corf_status step_resume(training *self, waiter *waiting)
{
    if (self->core->step.phase == STEP_REPORTED)
        return await_answer(waiting);
    return self->core->step.phase == STEP_SEALED ? finish_and_report(self, waiting) : CORF_OK;
}

corf_status step_end(training *self, waiter *waiting)
{
    step_state *step = &self->core->step;
    bool resumes = step_is_ending(step) || step->phase == STEP_ENDED;
    /* A flush may meanwhile have heard the news that the step was waiting for. */
    if (step->phase == STEP_ENDED)
        step_set_phase(step, STEP_OPEN);
    TRY(step_resume(self, waiting));
    if (!resumes || step->current.any)
        TRY(finish_and_report(self, waiting));
    if (step->kind != STEPS_COUNTED && self->tables->may_overflow) {
        step_set_phase(step, STEP_ENDED);
        corf_status status = table_set_await_overflows(self->tables, waiting);
        if (!wait_can_resume(status) && step->phase == STEP_ENDED)
            step_set_phase(step, STEP_OPEN);
        TRY(status);
    }
    return failures_report(&self->core->failures, FAILED_WRITE);
}

void step_drop(training *self)
{
    if (self->core->step.kind == STEPS_COUNTED)
        return;
    write_queue_drop_held(&self->tables->writes);
    step_begin_next(&self->core->step);
}

bool step_drop_undone(training *self)
{
    step_state *step = &self->core->step;
    if (!step->is_undone)
        return false;
    step_set_undone(step, false);
    step_drop(self);
    if (step->phase == STEP_SEALED) {
        session_abandon(&self->core->session, CHANNEL_STEP);
        step_set_phase(step, STEP_OPEN);
    }
    return true;
}

corf_status step_report_rollback(training *self, corf_status status)
{
    if (status != CORF_ROLLED_BACK && !(status == CORF_OK && self->core->step.is_undone))
        return status;
    (void)step_drop_undone(self);
    (void)failures_report(&self->core->failures, LOST_WORK);
    return core_fail_rolled_back(self->core);
}

static corf_status pass_barrier(training *self, waiter *waiting)
{
    comm_core *core = self->core;
    TRY(step_resume(self, waiting));
    TRY(training_flush(self, waiting));
    if (core->step.phase != STEP_AT_BARRIER) {
        Wire__Step message = WIRE__STEP__INIT;
        message.steps = core->session.report.steps;
        TRY(control_send(core, CHANNEL_STEP, &REQUEST(BARRIER, barrier, &message)));
        step_set_phase(&core->step, STEP_AT_BARRIER);
    }
    TRY(await_answer(waiting));
    /* What other threads have read meanwhile is out of date. If this flush times out, the next call
     * ends this barrier, and does not enter another. */
    corf_status status = training_flush(self, waiting);
    if (wait_can_resume(status))
        step_set_phase(&core->step, STEP_AT_BARRIER);
    return status;
}

corf_status step_barrier(training *self)
{
    waiter waiting = wait_for(self->core, "a barrier");
    TRY(step_take_channel(&waiting));
    corf_status status = pass_barrier(self, &waiting);
    core_release_channel(self->core, CHANNEL_STEP);
    return status;
}
