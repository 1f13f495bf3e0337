/* Who is alive. Whether a trainer is getting on is judged by its own communicator, against
 * time-outs that are computed here. */
#include "coordinator/job.h"

/* A live process reconnects well within this. */
static const nanoseconds reconnect_grace = 300 * MILLISECOND;
static const nanoseconds longest_sweep = 250 * MILLISECOND;

/* A stall shows only as a late sweep, so sweeps are frequent while someone's short grace runs. */
static const nanoseconds grace_sweep = 25 * MILLISECOND;

enum {
    SOLE_COPY_PATIENCE = 3, /* evicting such a server loses data, so its silence must last longer */
    TIMEOUT_MARGIN = 5,
};

void health_hear(job *self, member *from, peer_id peer)
{
    /* A message may be read after the news that its connection has closed. */
    if (from->peer != peer)
        from->closed_at = NEVER;
    from->peer = peer;
    from->heard_at = from->spoke_at = self->now;
    self->restored_at = NEVER;
}

void health_moving(job *self, peer_id peer)
{
    EACH (one, &self->members)
        if ((*one)->peer == peer)
            (*one)->heard_at = self->now;
}

/* A member's heartbeats may be queued behind a large request. */
static void inquire_of_the_silent(job *self)
{
    EACH (one, &self->members)
        if ((*one)->peer != 0 && self->now - (*one)->spoke_at > self->config.heartbeat_timeout / 4)
            outbox_inquire(self->out, (*one)->peer);
}

void health_closed(job *self, peer_id peer)
{
    EACH (one, &self->members) {
        if ((*one)->peer == peer && (*one)->closed_at == NEVER) {
            (*one)->closed_at = self->now;
            self->sweep_at = MIN(self->sweep_at, self->now + (self->releasing ? 0 : grace_sweep));
        }
    }
}

static void label(const member *of, char text[SENTENCE_SIZE])
{
    text_copy(text, SENTENCE_SIZE, of->name);
    if (of->shards.count > 0)
        text_append(text, SENTENCE_SIZE, " at %s", of->shards.items[0].address);
}

static void abort_job(job *self, const member *by, const char *reason)
{
    error_set("%s aborted the job: %s", by->name, reason);
    job_event(self, LOG_WARNING, "%s", error_text());
    members_dismiss_all(self, WIRE__JOIN__ROLE__TRAINER, CAUSE_ABORTED, CORF_ABORTED);
    members_dismiss_all(self, WIRE__JOIN__ROLE__CLIENT, CAUSE_ABORTED, CORF_ABORTED);
    self->started = false;
}

static void take_farewell(job *self, member *from, const Wire__Heartbeat *beat)
{
    char who[SENTENCE_SIZE];
    label(from, who);
    const char *colon = beat->reason[0] != '\0' ? ": " : "";
    if (beat->farewell == WIRE__HEARTBEAT__FAREWELL__ABORTING_JOB)
        abort_job(self, from, beat->reason);
    else if (beat->farewell == WIRE__HEARTBEAT__FAREWELL__ABORTING)
        member_dismiss(self, from, CAUSE_ABORTED,
                       fail(CORF_ABORTED, "%s aborted: %s", who, beat->reason));
    else if (beat->farewell == WIRE__HEARTBEAT__FAREWELL__HUNG)
        member_dismiss(self, from, CAUSE_HUNG,
                       fail(CORF_EVICTED, "%s was evicted as hung: %s", who, beat->reason));
    else
        member_dismiss(self, from, CAUSE_LEFT,
                       fail(CORF_DONE, "%s left%s%s", who, colon, beat->reason));
}

void health_beat(job *self, member *from, const Wire__Heartbeat *beat)
{
    figures_hear(self, from, beat);
    if (from->role == WIRE__JOIN__ROLE__TRAINER && from->admitted) {
        steps_count(self, from, beat->steps);
        from->step_time = duration_from_wire(beat->step_time);
        timings_raise(&self->longest, beat->longest);
    }
    if (beat->farewell != WIRE__HEARTBEAT__FAREWELL__STAYING) {
        take_farewell(self, from, beat);
        return;
    }
    from->routes = beat->routes;
    roster_hear(self, from, beat->presence);
    accusation_note(self, &from->accusation, beat->unreachable);
    scans_end(self, from, beat->scans_closed);
    if (beat->draining)
        draining_begin(self, from);
    char waiting_for[SENTENCE_SIZE] = "";
    if (beat->explain)
        explain_wait(self, from, waiting_for);
    Wire__View view = view_for(self, from);
    view.echo = beat->serial;
    view.waiting_for = waiting_for;
    view_send(self, from, &view);
}

static nanoseconds deadline_of(const job *self, const member *one)
{
    nanoseconds patience = self->config.heartbeat_timeout;
    if (self->now - one->heard_at >= patience && placement_share(self, one).sole > 0)
        patience *= SOLE_COPY_PATIENCE;
    return MIN(one->heard_at + patience, one->closed_at + (self->releasing ? 0 : reconnect_grace));
}

static void evict(job *self, member *gone)
{
    char who[SENTENCE_SIZE];
    label(gone, who);
    if (gone->closed_at != NEVER)
        member_dismiss(self, gone, CAUSE_CLOSED,
                       fail(CORF_EVICTED, "%s is gone: its connection closed", who));
    else
        member_dismiss(self, gone, CAUSE_SILENT,
                       fail(CORF_EVICTED, "%s was evicted: it was silent for %.1f s", who,
                            to_seconds(self->now - gone->heard_at)));
}

void health_sweep(job *self)
{
    /* Time for which the coordinator was not listening is no one else's silence. */
    nanoseconds interval = MAX(MIN(self->config.heartbeat_timeout / 8, longest_sweep), MILLISECOND);
    nanoseconds stalled = self->now - MAX(self->sweep_at, self->swept_at);
    if (stalled > MIN(interval, grace_sweep)) {
        EACH (one, &self->members) {
            (*one)->heard_at = MIN((*one)->heard_at + stalled, self->now);
            if ((*one)->closed_at != NEVER)
                (*one)->closed_at = MIN((*one)->closed_at + stalled, self->now);
        }
    }
    self->swept_at = self->now;
    self->sweep_at = self->now + interval;
    inquire_of_the_silent(self);
    for (size_t i = 0; i < self->members.count;) {
        nanoseconds deadline = deadline_of(self, self->members.items[i]);
        if (self->now >= deadline) {
            evict(self, self->members.items[i]);
            i = 0; /* others may have gone with it */
        } else {
            if (self->members.items[i]->closed_at != NEVER)
                deadline = MIN(deadline, self->now + grace_sweep);
            self->sweep_at = MIN(self->sweep_at, deadline);
            i++;
        }
    }
}

static const departure *last_departure(const job *self, const char *name)
{
    for (size_t i = self->departed.count; i-- > 0;)
        if (strcmp(self->departed.items[i].name, name) == 0)
            return &self->departed.items[i];
    return NULL;
}

/* The asker polls. A peer is healthy once it has been heard after the first of those requests. */
corf_status health_probe(job *self, const request *asked)
{
    const Wire__Probe *probe = asked->message->probe;
    const member *peer = member_named(self, probe->name);
    const departure *gone = last_departure(self, probe->name);
    if (peer == NULL && gone == NULL)
        return fail(CORF_NOT_FOUND, "the job has no member named '%.255s'", probe->name);
    if (peer == NULL)
        return fail(CORF_UNAVAILABLE, "%s", gone->text);
    if (peer->closed_at != NEVER)
        return fail(CORF_UNAVAILABLE, "%s is down: its connection closed", peer->name);

    Wire__Answer answer = answer_to(asked->lane, asked->message->number);
    answer.incarnation = peer->incarnation;
    answer.since = probe->since != 0 && probe->since <= self->now ? probe->since : self->now;
    if (peer->spoke_at < answer.since) {
        Wire__View view = view_for(self, peer);
        view.probe = true;
        view_send(self, peer, &view);
        answer.verdict = WIRE__ANSWER__VERDICT__WAIT;
    } else if (gone != NULL && gone->at > asked->from->arrival) {
        answer.verdict = WIRE__ANSWER__VERDICT__REPLACED;
    }
    answer_now(self, asked->from, asked->from->peer, &answer, CORF_OK, (slice){0});
    return CORF_OK;
}

static void calibrate(nanoseconds *timeout, nanoseconds longest, nanoseconds floor)
{
    if (timeout == NULL || longest == 0)
        return;
    nanoseconds found = MIN(TIMEOUT_MARGIN * longest, SECOND * SECOND);
    *timeout = MAX(*timeout == 0 ? found : (*timeout + found) / 2, floor);
}

corf_status health_calibrate(job *self, const request *asked)
{
    nanoseconds floor = asked->message->calibrate->floor;
    if (floor < 0 || floor > NEVER)
        return fail(CORF_INVALID, "malformed message: the time-outs' floor is out of range");
    timings *longest = &self->longest;
    timings_raise(longest, asked->message->calibrate->longest);
    if (longest->first == 0 && longest->between == 0 && longest->count == 0)
        return fail(CORF_INVALID, "there is nothing to calibrate on: take some steps first");
    calibrate(&self->timeouts.first, longest->first, floor);
    calibrate(&self->timeouts.between, longest->between, floor);
    for (size_t i = 0; i < longest->count; i++)
        calibrate(timings_section(&self->timeouts, longest->sections[i].name),
                  longest->sections[i].time, floor);
    job_event(self, LOG_INFO, "%s calibrated the time-outs: %.3g s at first, then %.3g s",
              asked->from->name, to_seconds(self->timeouts.first),
              to_seconds(self->timeouts.between));
    self->announce = true;
    answer_once(self, asked->from, asked->lane, CORF_OK);
    return CORF_OK;
}
