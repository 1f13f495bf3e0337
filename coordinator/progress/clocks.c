#include "coordinator/progress/clocks.h"

static bool bounds_staleness(const job *job)
{
    return job->settings.mode == CORF_HALF_ASYNC && job->settings.staleness >= 0;
}

bool clocks_count(roster *roster, member *trainer, uint64_t steps, bool is_stale)
{
    job *job = roster->job;
    trainer_clock *self = clock_of(trainer);
    if (steps <= self->steps)
        return false;
    self->clock += steps - self->steps;
    if (!job_is_sync(job) && !is_stale)
        job_set_step(job, job->global_step + steps - self->steps);
    self->steps = steps;
    return bounds_staleness(job);
}

void clocks_set_in_loop(member *trainer, bool in_loop)
{
    clock_of(trainer)->in_loop = in_loop;
}

void clocks_set_contribution(member *trainer, uint64_t serial)
{
    clock_of(trainer)->contribution = serial;
}

/* A trainer that waits for the others, or for a batch, holds no one back. Nor does one outside
 * the batch loop hold back those inside. */
static uint64_t slowest_clock(const roster *roster, bool in_loop, const member *exception)
{
    uint64_t slowest = UINT64_MAX;
    EACH_TRAINER (trainer, roster) {
        bool is_busy = trainer->activity == WORKING || trainer->activity == IN_STEP;
        if (is_busy && trainer != exception && (!in_loop || clock_of(trainer)->in_loop))
            slowest = MIN(slowest, clock_of(trainer)->clock);
    }
    return slowest;
}

void clocks_resume(roster *roster, member *trainer)
{
    if (!bounds_staleness(roster->job))
        return;
    trainer_clock *self = clock_of(trainer);
    uint64_t slowest = slowest_clock(roster, self->in_loop, trainer);
    if (slowest != UINT64_MAX)
        self->clock = MAX(self->clock, slowest);
}

void clocks_level(roster *roster)
{
    uint64_t furthest = 0;
    EACH_TRAINER (trainer, roster)
        furthest = MAX(furthest, clock_of(trainer)->clock);
    EACH_TRAINER (trainer, roster)
        clock_of(trainer)->clock = furthest;
}

uint64_t clocks_limit(const roster *roster, bool in_loop)
{
    if (!bounds_staleness(roster->job))
        return UINT64_MAX;
    uint64_t slowest = slowest_clock(roster, in_loop, NULL);
    uint64_t staleness = (uint64_t)roster->job->settings.staleness;
    return slowest + MIN(staleness, UINT64_MAX - slowest);
}

void clocks_keep_contribution(uint64_t *serial, archive *archive, Saved__Contribution *saved)
{
    KEEP_LAZILY_AS(serial, *serial);
}

void clocks_keep_member(member *trainer, archive *archive, Saved__Member *saved)
{
    trainer_clock *self = clock_of(trainer);
    KEEP_LAZILY(steps);
    KEEP_LAZILY(clock);
    KEEP_LAZILY(in_loop);
    clocks_keep_contribution(
        &self->contribution, archive,
        KEEP_MESSAGE(contribution, &saved__contribution__descriptor, self->contribution != 0));
}
