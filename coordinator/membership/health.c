#include "coordinator/membership/health.h"

/* A live process reconnects well within this. */
static const nanoseconds reconnect_grace = 300 * MILLISECOND;
static const nanoseconds longest_sweep = 250 * MILLISECOND;

/* A stall shows only as a late sweep, so sweeps are frequent while someone's short grace runs. */
static const nanoseconds grace_sweep = 25 * MILLISECOND;

/* Evicting a server with a sole replica loses data, so its silence must last longer. */
enum { SOLE_REPLICA_PATIENCE = 3 };

void health_restart(job_health *self)
{
    self->swept_at = self->job->now;
}

void health_hear_connection(job_health *self, const packet *event)
{
    const job *job = self->job;
    if (roster_hear_connection(self->roster, event))
        self->sweep_at = MIN(self->sweep_at, job->now + (job->releasing ? 0 : grace_sweep));
}

static bool has_sole_replica(const job_health *self, const member *suspect)
{
    return placement_share(self->placement, suspect).sole > 0;
}

static nanoseconds deadline_of(const job_health *self, const member *suspect)
{
    const job *job = self->job;
    nanoseconds patience = job->config.heartbeat_timeout;
    if (job->now - suspect->heard_at >= patience && has_sole_replica(self, suspect))
        patience *= SOLE_REPLICA_PATIENCE;
    return MIN(suspect->heard_at + patience,
               suspect->closed_at + (job->releasing ? 0 : reconnect_grace));
}

static void evict(job_health *self, member *suspect)
{
    nanoseconds silence = self->job->now - suspect->heard_at;
    nanoseconds timeout = self->job->config.heartbeat_timeout;
    if (suspect->closed_at != NEVER) {
        departures_report(self->departures, suspect, CAUSE_CLOSED,
                          "is gone: its connection closed");
        return;
    }
    ASSERT_RULE(14, silence <= SOLE_REPLICA_PATIENCE * timeout + longest_sweep + grace_sweep);
    ASSERT_RULE(15, silence >= 2 * timeout || !has_sole_replica(self, suspect));
    departures_report(self->departures, suspect, CAUSE_SILENT,
                      "was evicted: it was silent for %.1f s", to_seconds(silence));
}

void health_sweep(job_health *self)
{
    nanoseconds now = self->job->now;
    nanoseconds timeout = self->job->config.heartbeat_timeout;
    nanoseconds interval = MAX(MIN(timeout / 8, longest_sweep), MILLISECOND);

    /* Time for which the coordinator was not listening is no one else's silence. */
    nanoseconds stall = now - MAX(self->sweep_at, self->swept_at);
    if (stall > MIN(interval, grace_sweep))
        roster_excuse(self->roster, stall);
    self->swept_at = now;
    self->sweep_at = now + interval;

    /* A member's heartbeats may be queued behind a large request. */
    EACH_MEMBER (member, self->roster)
        if (member->peer != 0 && now - member->spoke_at > timeout / 4)
            outbox_inquire(self->job->out, member->peer);

    for (size_t i = 0; i < self->roster->members.count;) {
        member *suspect = self->roster->members.items[i++];
        nanoseconds deadline = deadline_of(self, suspect);
        if (now >= deadline) {
            evict(self, suspect);
            i = 0; /* others may have gone with it */
            continue;
        }
        if (suspect->closed_at != NEVER)
            deadline = MIN(deadline, now + grace_sweep);
        self->sweep_at = MIN(self->sweep_at, deadline);
    }
}

/* The asker polls. A peer is healthy once it has been heard after the first of those requests. */
corf_status health_serve_probe(job_health *self, member_request *request)
{
    const Wire__LivenessQuery *probe = request->message->probe;
    const member *peer = roster_find_name(self->roster, probe->name);
    const departure *namesake = roster_find_departed_name(self->roster, probe->name);
    if (peer == NULL && namesake == NULL)
        return fail(CORF_NOT_FOUND, "the job has no member named '%.255s'", probe->name);
    if (peer == NULL)
        return fail(CORF_UNAVAILABLE, "%s", namesake->text);
    if (peer->closed_at != NEVER)
        return fail(CORF_UNAVAILABLE, "%s is down: its connection closed", peer->id.name);

    Wire__Answer *answer = &request->answer;
    nanoseconds now = self->job->now;
    answer->incarnation = peer->id.incarnation;
    answer->since = probe->since != 0 && probe->since <= now ? probe->since : now;
    if (peer->spoke_at < answer->since) {
        Wire__View view = answers_view(self->views->answers, peer);
        view.probe = true;
        views_send(self->views, peer, view);
        answer->result = WIRE__ANSWER__RESULT__WAIT;
    } else if (namesake != NULL && namesake->at > request->from->arrival) {
        answer->result = WIRE__ANSWER__RESULT__REPLACED;
    }
    return CORF_OK;
}
