/* What a program does to itself: it hangs, or aborts itself or the job. */
#include "tests/sim/scenario.h"

static const nanoseconds longest_hang = 100 * SECOND;

static void hang(incarnation *self)
{
    trace(&self->process, "HANGS");
    self->process.excused = true;
    nanoseconds began = world_now();
    fiber_sleep(from_seconds(2 * self->options.progress_timeout));

    /* Time that another thread spends waiting for the job does not count, and a helper's may be
     * nearly all of it. */
    while (self->options.role == CORF_TRAINER && self->helper == NULL &&
           corf_is_running(self->comm)) {
        EXPECT(&self->process, world_now() - began < longest_hang, "its hang goes unnoticed");
        fiber_sleep(SECOND);
    }
}

/* Returns just before the incarnation can hear that it has been evicted meanwhile. */
static void drop_out_of_touch(incarnation *self)
{
    nanoseconds length = 2 * scenario.job.heartbeat_timeout;
    trace(&self->process, "IS CUT OFF for %.3f s", to_seconds(length));
    self->process.excused = true;
    self->process.cut_until = MAX(self->process.cut_until, world_now() + length);
    fiber_sleep(length - MILLISECOND);
}

static void abort_job(incarnation *self)
{
    if (chance(25))
        drop_out_of_touch(self);
    if (scenario.job_aborted)
        return; /* another has done it meanwhile */
    trace(&self->process, "ABORTS THE JOB");
    scenario.job_aborted = true;
    unsigned joined = incarnations_count();
    corf_status status =
        incarnation_note(self, "corf_abort", corf_abort(self->comm, ABORT_MESSAGE, true));
    for (unsigned i = 0; i < joined && status == CORF_OK; i++)
        incarnation_numbered(i)->dismissed = true;
}

static void check_dismissed(incarnation *self)
{
    corf_status status;
    ATTEMPT(self, status, corf_state_set(self->comm, "after the abort", "", 0));
    EXPECT(&self->process, status != CORF_OK, "it is still a member of a job that was aborted");
}

void incarnation_think(incarnation *self)
{
    if (self->dismissed)
        check_dismissed(self);
    if (self->options.progress_timeout > 0 && chance(2) && scenario_take_fault())
        hang(self);
    if (scenario.may_abort_job && !scenario.job_aborted &&
        chance(incarnation_is_excused(self) ? 30 : 3) && scenario_take_fault())
        abort_job(self);
    if (chance(70))
        fiber_sleep(random_between(0, scenario.thinking * (self->number % 3 + 1)));
}

static void check_woken(void *subject)
{
    const incarnation *self = subject;
    EXPECT(&self->process, self->driver.blocked == 0 || self->leaving || scenario.job_aborted,
           "a call is still blocked after an abort");
}

void incarnation_abort(incarnation *self)
{
    trace(&self->process, "ABORTS");
    self->aborted = self->process.excused = true;
    must(corf_abort(self->comm, ABORT_MESSAGE, false) == CORF_OK);
    world_after(10 * MILLISECOND, &self->process, check_woken, self);
}
