#include "coordinator/coordinator.h"

#include "coordinator/control/admin.h"
#include "coordinator/control/dispatch.h"
#include "coordinator/control/persistence.h"
#include "coordinator/peers/selection.h"
#include "coordinator/training/steps.h"

struct coordinator {
    job_modules modules;
    job_admin admin;
    job_persistence persistence;
    bool has_news;       /* some input may have ended a wait */
    uint64_t reconciled; /* the modules' revision when the last pass over them began */
};

static job_modules *enter(coordinator *self, nanoseconds now)
{
    job_enter(&self->modules.job, now);
    return &self->modules;
}

coordinator *coordinator_new(const job_config *config, outbox *out, nanoseconds now)
{
    coordinator *self = calloc(1, sizeof *self);
    must(self != NULL);
    modules_init(&self->modules, config, out);
    health_restart(&enter(self, now)->health);
    self->admin = (job_admin){.modules = &self->modules};
    persistence_init(&self->persistence, &self->modules);
    return self;
}

void coordinator_free(coordinator *self)
{
    modules_free(&self->modules);
    free(self->admin.requests.items);
    free(self);
}

static void turn_away(job_modules *modules, peer_id peer, const Wire__Envelope *envelope)
{
    const departure *record = roster_find_departure(&modules->roster, envelope->from);
    bool is_joining = envelope->body_case == WIRE__ENVELOPE__BODY_HEARTBEAT &&
                      !envelope->heartbeat->joined &&
                      envelope->heartbeat->intent == WIRE__HEARTBEAT__INTENT__STAYING;
    if (record != NULL)
        answer_with_dismissal(&modules->job, peer, record->status, record->text);
    else if (!is_joining)
        answer_with_dismissal(&modules->job, peer, CORF_EVICTED,
                              "the coordinator does not know this process: either it was evicted "
                              "long ago, or the coordinator was restarted without its --data-dir");
}

static bool is_from_shard(const Wire__Envelope *envelope)
{
    return envelope->body_case == WIRE__ENVELOPE__BODY_REPORT ||
           envelope->body_case == WIRE__ENVELOPE__BODY_RELAY;
}

static corf_status check_envelope(const Wire__Envelope *envelope)
{
    Wire__Envelope__BodyCase body = envelope->body_case;
    bool is_request = body == WIRE__ENVELOPE__BODY_REQUEST;
    bool is_heartbeat = body == WIRE__ENVELOPE__BODY_HEARTBEAT;
    if (!is_request && !is_heartbeat && !is_from_shard(envelope))
        return fail(CORF_INVALID,
                    "this address is corf-coordinator's, which takes no such message");
    if (envelope->from == 0 || (is_request && envelope->request->channel >= CHANNELS))
        return fail(CORF_INVALID, "malformed message: it has no sender, or no such channel");
    if (is_heartbeat &&
        (unsigned)envelope->heartbeat->intent > WIRE__HEARTBEAT__INTENT__ABORTING_JOB)
        return fail(CORF_INVALID, "malformed message: there is no farewell %d",
                    envelope->heartbeat->intent);
    return CORF_OK;
}

static corf_status take_message(coordinator *self, arena *memory, const packet *received)
{
    const Wire__Envelope *envelope;
    TRY(wire_open(memory, received, &envelope));
    TRY(check_envelope(envelope));
    job_modules *modules = &self->modules;
    peer_id peer = received->peer;
    Wire__Envelope__BodyCase body = envelope->body_case;
    Wire__Request__WhatCase kind = body == WIRE__ENVELOPE__BODY_REQUEST
                                       ? envelope->request->what_case
                                       : WIRE__REQUEST__WHAT__NOT_SET;
    bool is_stale = envelope->rollbacks != modules->job.rollbacks;
    member *from = roster_find(&modules->roster, envelope->from);
    if (from != NULL && !is_from_shard(envelope)) /* a shard has its own connection */
        roster_hear(&modules->roster, from, peer);

    if (kind == WIRE__REQUEST__WHAT_STATUS || kind == WIRE__REQUEST__WHAT_STOP ||
        kind == WIRE__REQUEST__WHAT_DRAIN)
        self->has_news |= admin_receive(&self->admin, peer, envelope->request);
    else if (kind == WIRE__REQUEST__WHAT_JOIN &&
             roster_find_departure(&modules->roster, envelope->from) == NULL)
        joining_receive(&modules->joining, peer, envelope->from, envelope->request);
    else if (from == NULL)
        turn_away(modules, peer, envelope);
    else if (body == WIRE__ENVELOPE__BODY_REPORT)
        self->has_news |= dispatch_report(modules, from, peer, envelope->report);
    else if (body == WIRE__ENVELOPE__BODY_RELAY)
        self->has_news |= dispatch_relay(modules, from, envelope->relay, memory);
    else if (body == WIRE__ENVELOPE__BODY_HEARTBEAT)
        self->has_news |= dispatch_heartbeat(modules, from, envelope->heartbeat, is_stale);
    else
        self->has_news |=
            dispatch_request(modules, &(member_request){.from = from,
                                                        .message = envelope->request,
                                                        .payload = received->frames[0],
                                                        .is_stale = is_stale});
    return CORF_OK;
}

void coordinator_receive(coordinator *self, const packet *received, nanoseconds now)
{
    job_modules *modules = enter(self, now);
    if (received->event == PACKET_CLOSED || received->event == PACKET_MOVING)
        health_hear_connection(&modules->health, received);
    if (received->event == PACKET_CLOSED)
        admin_forget_peer(&self->admin, received->peer);
    if (received->event != PACKET_MESSAGE)
        return;
    arena memory;
    arena_init(&memory);
    corf_status status = take_message(self, &memory, received);
    if (status != CORF_OK) {
        log_line(LOG_DEBUG, "refused a message: %s", error_text());
        outbox_refuse(modules->job.out, received->peer, status);
    }
    arena_free(&memory);
}

bool coordinator_is_reconciled(const coordinator *self)
{
    return !self->has_news && self->reconciled == modules_revision(&self->modules);
}

/* One pass, in which each module does what has become possible. That may enable the others. */
static void reconcile(coordinator *self)
{
    job_modules *modules = &self->modules;
    self->has_news = false;
    self->reconciled = modules_revision(modules);

    recovery_reconcile(&modules->recovery);
    /* A scrub needs the chains to stay as they are, and scans and checkpoints need the heads to. */
    if (modules->placement.may_step)
        placement_reconcile(&modules->placement, modules->scrub.position == 0,
                            modules->checkpoints.attempt.phase != CHECKPOINT_WRITING &&
                                !scans_are_open(&modules->scans));
    draining_reconcile(&modules->draining);
    joining_reconcile(&modules->joining);
    loops_reconcile(&modules->loops);
    rounds_reconcile(&modules->rounds);
    selection_reconcile(&modules->rounds);
    groups_reconcile(&modules->groups, directory_do_all_listen(&modules->directory));
    steps_reconcile(&modules->roster, &modules->answers, &modules->commits);
    scrub_reconcile(&modules->scrub, admin_wants_scrub(&self->admin));
    if (placement_has_data(&modules->placement) && run_reconcile(&modules->run))
        checkpoints_suggest(&modules->checkpoints);
    checkpoints_reconcile(&modules->checkpoints);
    corf_status status = stopping_reconcile(&modules->stopping);
    if (status != CORF_OK)
        admin_refuse_stops(&self->admin, status);
}

nanoseconds coordinator_tick(coordinator *self, nanoseconds now)
{
    job_modules *modules = enter(self, now);
    if (now >= modules->health.sweep_at) {
        health_sweep(&modules->health);
        reachability_sweep(&modules->reachability);
        journal_sweep(&modules->journal);
        if (modules->placement.moving)
            placement_wake(&modules->placement);
        self->has_news = true; /* any wait with a deadline may be over */
    }
    self->has_news |= admin_check_requests(&self->admin);
    while (!coordinator_is_reconciled(self))
        reconcile(self);
    manifest_follow_catalog(&modules->manifest);
    admin_answer_requests(&self->admin);
    if (job_take_announcement(&modules->job, modules->roster.members.count))
        EACH_MEMBER (member, &modules->roster)
            views_send(&modules->views, member, answers_view(&modules->answers, member));
    return MIN(modules->health.sweep_at, modules->job.announce_at);
}

const disk_entry *coordinator_writes(coordinator *self, size_t *count)
{
    return persistence_take_writes(&self->persistence, count);
}

corf_status coordinator_restore(coordinator *self, const char *key, slice value, nanoseconds now)
{
    health_restart(&enter(self, now)->health);
    self->has_news = true;
    return fail_within(persistence_restore(&self->persistence, key, value), "entry '%s'", key);
}

job_outcome coordinator_outcome(const coordinator *self)
{
    return self->modules.job.outcome;
}

struct job_modules *coordinator_modules(coordinator *self)
{
    return &self->modules;
}

void coordinator_stop(coordinator *self, const char *reason, nanoseconds now)
{
    departures_stop_job(&enter(self, now)->departures, reason, true);
}

void coordinator_give_up(coordinator *self, nanoseconds now)
{
    stopping_give_up(&enter(self, now)->stopping);
}

void coordinator_begin_leaving(coordinator *self, nanoseconds now)
{
    stopping_begin_leaving(&enter(self, now)->stopping);
}

bool coordinator_may_leave(const coordinator *self)
{
    return stopping_may_leave(&self->modules.stopping);
}

corf_status coordinator_take_checkpoint(coordinator *self, slice manifest)
{
    return manifest_remember(&self->modules.manifest, manifest);
}

bool coordinator_take_task(coordinator *self, folder_task *task)
{
    *task = (folder_task){0};
    if (!rescue_record_update(&self->modules.rescue))
        return checkpoints_take_task(&self->modules.checkpoints, task);
    task->progress = self->modules.rescue.packed;
    return true;
}

void coordinator_published(coordinator *self, corf_status status, nanoseconds now)
{
    checkpoints_note_published(&enter(self, now)->checkpoints, status);
}

void coordinator_reread(coordinator *self, corf_status status, slice manifest, nanoseconds now)
{
    self->has_news = true;
    status = checkpoints_note_reread(&enter(self, now)->checkpoints, status, manifest);
    if (status != CORF_OK)
        departures_fail_job(&self->modules.departures, status, true);
}

void coordinator_miss_checkpoint(coordinator *self, uint64_t number, nanoseconds now)
{
    checkpoints_note_missing(&enter(self, now)->checkpoints, number);
}

bool coordinator_poll_status(coordinator *self, bool asks, nanoseconds now)
{
    enter(self, now);
    return admin_poll_status(&self->admin, asks);
}

slice coordinator_take_status(coordinator *self)
{
    return admin_take_status(&self->admin);
}

void coordinator_sample(coordinator *self, job_sample *sample, nanoseconds now)
{
    metrics_sample(&enter(self, now)->metrics, sample);
}
