/* The requests that need no membership: the status, draining a server, and stopping the job. */
#include "coordinator/job.h"

enum { MOST_VISITORS = 256 };

/* A status waits this long for the servers' present figures, then makes do with older ones. */
static const nanoseconds census_time = 500 * MILLISECOND;

static void see_off(job *self, const visitor *gone, corf_status status, slice payload)
{
    Wire__Answer answer = answer_to(gone->lane, gone->number);
    answer_now(self, NULL, gone->peer, &answer, status, payload);
}

static corf_status attend(job *self, visitor *come, const Wire__Request *message)
{
    if (come->errand == WIRE__REQUEST__WHAT_DRAIN)
        return draining_order(self, message->drain, &come->server);
    bool stops = come->errand == WIRE__REQUEST__WHAT_STOP;
    come->may_lose_tables = stops && message->ending == CORF_END_PLAIN && !self->stopping &&
                            !job_can_save(self) && job_has_data(self);
    if (stops && !come->may_lose_tables)
        return stopping_request(self, message->ending);
    if (job_has_data(self))
        come->census = journal_census(self);
    come->verifies = !stops && come->census != 0 && message->status;
    return CORF_OK;
}

void visitors_receive(job *self, peer_id peer, const Wire__Request *message)
{
    EACH (known, &self->visitors)
        if (known->peer == peer && known->number == message->number)
            return;
    if (self->visitors.count == MOST_VISITORS)
        return;
    visitor come = {.peer = peer,
                    .lane = message->lane,
                    .number = message->number,
                    .errand = message->what_case,
                    .deadline = self->now + census_time};
    corf_status status = attend(self, &come, message);
    if (status == CORF_OK)
        must(list_push(&self->visitors, come));
    else
        see_off(self, &come, status, (slice){0});
    self->unsettled = true;
}

void visitors_closed(job *self, peer_id peer)
{
    for (size_t i = self->visitors.count; i-- > 0;)
        if (self->visitors.items[i].peer == peer)
            list_remove(&self->visitors, i, 1);
}

void visitors_refuse_stop(job *self, corf_status status)
{
    for (size_t i = self->visitors.count; i-- > 0;) {
        if (self->visitors.items[i].errand != WIRE__REQUEST__WHAT_STOP)
            continue;
        see_off(self, &self->visitors.items[i], status, (slice){0});
        list_remove(&self->visitors, i, 1);
    }
}

static bool is_verified(const job *self, const visitor *waiting)
{
    return waiting->verifies && self->audit.concluded > waiting->census;
}

bool visitors_want_audit(const job *self)
{
    EACH (waiting, &self->visitors)
        if (waiting->verifies && !is_verified(self, waiting))
            return true;
    return false;
}

static bool has_figures(job *self, const visitor *waiting)
{
    return self->now >= waiting->deadline || journal_applied(self) >= waiting->census;
}

static bool is_due(job *self, const visitor *waiting)
{
    if (self->outcome != JOB_GOES_ON)
        return true;
    if (waiting->errand == WIRE__REQUEST__WHAT_DRAIN)
        return member_find(self, waiting->server) == NULL;
    if (waiting->verifies)
        return is_verified(self, waiting) || self->data_lost;
    return waiting->errand == WIRE__REQUEST__WHAT_STATUS && has_figures(self, waiting);
}

static corf_status outcome_of(const job *self, const visitor *waiting)
{
    if (waiting->errand == WIRE__REQUEST__WHAT_STOP && self->stop_has_failed)
        return fail(CORF_ABORTED, "nothing more was saved: %s", self->failed.text);
    if (waiting->errand != WIRE__REQUEST__WHAT_DRAIN)
        return CORF_OK;
    const departure *gone = departure_find(self, waiting->server);
    if (gone != NULL && gone->cause == CAUSE_DRAINED)
        return CORF_OK;
    return fail(CORF_ABORTED, "the handover was not finished: %s",
                gone != NULL ? gone->text : "the job has ended");
}

/* Such a stop begins only when the servers have said which tables have changed. */
void visitors_judge_stops(job *self)
{
    for (size_t i = self->visitors.count; i-- > 0;) {
        visitor *waiting = &self->visitors.items[i];
        if (!waiting->may_lose_tables || !has_figures(self, waiting))
            continue;
        waiting->may_lose_tables = false;
        corf_status status = self->stopping ? CORF_OK : unsaved_refuse_stop(self);
        if (status == CORF_OK)
            status = stopping_request(self, CORF_END_PLAIN);
        if (status == CORF_OK)
            continue;
        see_off(self, waiting, status, (slice){0});
        list_remove(&self->visitors, i, 1);
    }
}

void visitors_settle(job *self)
{
    for (size_t i = self->visitors.count; i-- > 0;) {
        visitor waiting = self->visitors.items[i];
        if (!is_due(self, &waiting))
            continue;
        slice json = {0};
        if (waiting.errand == WIRE__REQUEST__WHAT_STATUS)
            json = status_json(self, is_verified(self, &waiting));
        see_off(self, &waiting, outcome_of(self, &waiting), json);
        slice_drop(&json);
        list_remove(&self->visitors, i, 1);
    }
}

void coordinator_ask_status(job *self, nanoseconds now)
{
    self->now = now;
    if (self->shell.errand == WIRE__REQUEST__WHAT_STATUS)
        return;
    self->shell = (visitor){.errand = WIRE__REQUEST__WHAT_STATUS,
                            .census = job_has_data(self) ? journal_census(self) : 0,
                            .deadline = now + census_time};
}

bool coordinator_status_is_ready(job *self, nanoseconds now)
{
    self->now = now;
    return self->shell.errand == WIRE__REQUEST__WHAT_STATUS && is_due(self, &self->shell);
}

slice coordinator_take_status(job *self)
{
    self->shell = (visitor){0};
    return status_json(self, false);
}
