/* Where trainers wait for one another: plain SYNC steps, barriers and the bound on staleness. */
#include "coordinator/job.h"

static bool bounds_staleness(const job *self)
{
    return self->settings.mode == CORF_HALF_ASYNC && self->settings.staleness >= 0;
}

void steps_count(job *self, member *by, uint64_t steps)
{
    if (steps <= by->steps)
        return;
    by->clock += steps - by->steps;
    if (!job_is_sync(self) && !by->stale)
        self->global_step += steps - by->steps;
    by->steps = steps;
    self->unsettled |= bounds_staleness(self);
}

/* A trainer that waits for the others, or for a batch, holds no one back. Nor does one outside
 * the batch loop hold back those inside. */
static uint64_t slowest_clock(const job *self, bool in_loop, const member *except)
{
    uint64_t slowest = UINT64_MAX;
    EACH (one, &self->trainers) {
        bool busy = (*one)->activity == WORKING || (*one)->activity == IN_STEP;
        if (busy && *one != except && (!in_loop || (*one)->in_loop))
            slowest = MIN(slowest, (*one)->clock);
    }
    return slowest;
}

void steps_resume(job *self, member *trainer)
{
    if (!bounds_staleness(self))
        return;
    uint64_t slowest = slowest_clock(self, trainer->in_loop, trainer);
    if (slowest != UINT64_MAX)
        trainer->clock = MAX(trainer->clock, slowest);
}

void steps_level(job *self)
{
    uint64_t furthest = 0;
    EACH (one, &self->trainers)
        furthest = MAX(furthest, (*one)->clock);
    EACH (one, &self->trainers)
        (*one)->clock = furthest;
}

corf_status steps_check_group(const job *self)
{
    if (self->shrunk_by[0] == '\0')
        return CORF_OK;
    return fail(CORF_MEMBERSHIP_CHANGED, "%s has left, and the job is not elastic",
                self->shrunk_by);
}

corf_status steps_end(job *self, const request *asked)
{
    const Wire__Step *step = asked->message->step;
    if (job_is_sync(self) && asked->from->in_loop)
        return fail(CORF_INVALID, "a batch loop ends its steps itself");
    steps_count(self, asked->from, step->steps);
    asked->from->contribution = step->contribution;
    if (rounds_engage(asked->from))
        return rounds_take_update(self, asked->from);
    asked->from->activity = IN_STEP;
    return CORF_OK;
}

corf_status steps_barrier(job *self, const request *asked)
{
    steps_count(self, asked->from, asked->message->barrier->steps);
    asked->from->activity = IN_BARRIER;
    return CORF_OK;
}

void steps_release(job *self, activity waiting, corf_status status)
{
    EACH (one, &self->trainers)
        if ((*one)->activity == waiting)
            answer_once(self, *one, LANE_STEP, status);
}

static void release_those_in_bound(job *self)
{
    uint64_t slowest[] = {slowest_clock(self, false, NULL), slowest_clock(self, true, NULL)};
    uint64_t allowed = bounds_staleness(self) ? (uint64_t)self->settings.staleness : UINT64_MAX;
    EACH (one, &self->trainers)
        if ((*one)->activity == IN_STEP && (*one)->clock - slowest[(*one)->in_loop] <= allowed)
            answer_once(self, *one, LANE_STEP, CORF_OK);
}

/* The slots are the trainers in rank order; those in a barrier or a collective are left out. */
static void commit_those_in_step(job *self)
{
    LIST(slot) slots = {0};
    EACH (one, &self->trainers)
        if ((*one)->activity == IN_STEP)
            must(list_push(&slots, ((slot){.by = *one, .contribution = (*one)->contribution})));
    commit_step(self, slots.items, slots.count);
    free(slots.items);
    steps_release(self, IN_STEP, CORF_OK);
}

void steps_settle(job *self)
{
    if (!job_is_sync(self))
        release_those_in_bound(self);
    corf_status status = steps_check_group(self);
    if (status != CORF_OK) {
        steps_release(self, IN_BARRIER, status);
        if (job_is_sync(self))
            steps_release(self, IN_STEP, status);
        return;
    }

    size_t stepping = 0;
    EACH (one, &self->trainers) {
        bool gathers = activity_is_collective((*one)->activity);
        if ((*one)->activity != IN_STEP && (*one)->activity != IN_BARRIER && !gathers)
            return;
        stepping += (*one)->activity == IN_STEP;
    }
    if (stepping == 0) {
        steps_level(self);
        steps_release(self, IN_BARRIER, CORF_OK);
    } else if (job_is_sync(self) && !commits_are_held(self)) {
        commit_those_in_step(self);
    }
}
