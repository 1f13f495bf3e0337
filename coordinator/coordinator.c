#include <stdarg.h>
#include <stdio.h>

#include "coordinator/job.h"

job *coordinator_new(const job_config *config, outbox *out, nanoseconds now)
{
    job *self = calloc(1, sizeof *self);
    must(self != NULL);
    self->config = *config;
    self->partitions_open = config->partitions == 0;
    if (self->partitions_open)
        self->config.partitions = DEFAULT_PARTITIONS;
    self->out = out;
    out->rollbacks = 0;
    self->now = self->swept_at = now;
    self->empty_since = self->restored_at = NEVER;
    wire__settings__init(&self->settings);
    return self;
}

void coordinator_free(job *self)
{
    EACH (one, &self->members)
        member_free(*one);
    EACH (record, &self->journal)
        slice_drop(record);
    EACH (table, &self->tables) {
        free((*table)->without_values.items);
        free(*table);
    }
    EACH (entry, &self->state)
        slice_drop(&entry->value);
    EACH (pending, &self->changes)
        slice_drop(&pending->value);
    queue_clear(&self->queue);
    slice_drop(&self->map);
    slice_drop(&self->peers.roster);
    free(self->peers.stopped_stages.items);
    checkpoints_free(&self->checkpoints);
    void *arrays[] = {self->members.items,  self->servers.items,    self->trainers.items,
                      self->departed.items, self->journal.items,    self->tables.items,
                      self->state.items,    self->visitors.items,   self->events.items,
                      self->changes.items,  self->placement.chains, self->audit.unequal.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
    free(self);
}

void job_event(job *self, log_level level, const char *format, ...)
{
    event happened = {.at = self->now};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(happened.text, sizeof happened.text, format, arguments);
    va_end(arguments);
    if (self->events.count == MOST_EVENTS)
        list_remove(&self->events, 0, 1);
    must(list_push(&self->events, happened));
    log_line(level, "%s", happened.text);
}

void job_take_settings(job *self, const Wire__Settings *settings)
{
    ProtobufCMessage own = self->settings.base; /* the other may point into its arena */
    self->settings = *settings;
    self->settings.base = own;
    self->has_settings = true;
}

void job_fail(job *self, corf_status status, bool data_lost)
{
    if (self->data_lost || (self->failed.status != CORF_OK && !data_lost))
        return;
    self->failed.status = CORF_OK;
    failure_keep(&self->failed, fail_within(status, "the job has failed"));
    self->data_lost = data_lost;
    self->stop_has_failed = data_lost && self->stopping && job_has_folder(self);
    self->dirty = self->unsettled = true;
    job_event(self, LOG_ERROR, "%s", self->failed.text);
    members_dismiss_all(self, WIRE__JOIN__ROLE__TRAINER, CAUSE_REGROUPED, status);
    if (data_lost)
        members_dismiss_all(self, WIRE__JOIN__ROLE__CLIENT, CAUSE_REGROUPED, status);
}

job_outcome coordinator_outcome(const job *self)
{
    return self->outcome;
}

static const struct handler {
    corf_status (*serve)(job *self, const request *asked);
    lane lane; /* LANES: either */
    bool trainers_only;
} handlers[] = {
    [WIRE__REQUEST__WHAT_OPEN] = {catalog_open, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_ALTER] = {alterations_serve, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_STEP] = {steps_end, LANE_STEP, true},
    [WIRE__REQUEST__WHAT_BARRIER] = {steps_barrier, LANE_STEP, true},
    [WIRE__REQUEST__WHAT_BATCHES] = {queue_serve, LANES, true},
    [WIRE__REQUEST__WHAT_STATE] = {state_serve, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_HOLD] = {commits_hold, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_PROBE] = {health_probe, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_CALIBRATE] = {health_calibrate, LANE_GENERAL, true},
    [WIRE__REQUEST__WHAT_SCAN] = {scans_open, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_CHECKPOINT] = {checkpoints_serve, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_GATHER] = {groups_serve, LANE_STEP, true},
    [WIRE__REQUEST__WHAT_ENLIST] = {rounds_serve_report, LANE_STEP, true},
    [WIRE__REQUEST__WHAT_OFFERS] = {selection_show, LANE_GENERAL, false},
    [WIRE__REQUEST__WHAT_DECISION] = {selection_take, LANE_GENERAL, false},
};

/* Whether the request builds on what a rollback may have undone. */
static bool builds_on_the_past(const Wire__Request *message)
{
    switch (message->what_case) {
    case WIRE__REQUEST__WHAT_STEP:
    case WIRE__REQUEST__WHAT_SCAN:
    case WIRE__REQUEST__WHAT_ALTER:
    case WIRE__REQUEST__WHAT_CHECKPOINT:
    case WIRE__REQUEST__WHAT_ENLIST:
    case WIRE__REQUEST__WHAT_DECISION:
        return true;
    case WIRE__REQUEST__WHAT_BATCHES:
        return message->batches->action != WIRE__BATCHES__ACTION__CLOSE;
    case WIRE__REQUEST__WHAT_STATE:
        return message->state->action == WIRE__STATE__ACTION__SET ||
               message->state->action == WIRE__STATE__ACTION__REMOVE;
    default:
        return false;
    }
}

static corf_status serve(job *self, const request *asked)
{
    size_t what = asked->message->what_case;
    const struct handler *handler = what < COUNT_OF(handlers) ? &handlers[what] : NULL;
    if (handler == NULL || handler->serve == NULL ||
        (handler->lane != LANES && handler->lane != asked->lane))
        return fail(CORF_INVALID, "malformed message: the request is of no known kind");
    Wire__Join__Role role = asked->from->role;
    if (role == WIRE__JOIN__ROLE__SERVER ||
        (handler->trainers_only && role != WIRE__JOIN__ROLE__TRAINER))
        return fail(CORF_INVALID, "a %s cannot ask that", member_role_name(role));
    if (asked->from->stale && builds_on_the_past(asked->message))
        return recovery_refuse(self);
    return handler->serve(self, asked);
}

static void take_request(job *self, member *from, const Wire__Request *message, slice payload)
{
    lane in = (lane)message->lane;
    exchange *last = &from->lanes[in];
    if (message->number < last->number || !from->admitted)
        return;
    if (message->number == last->number && last->answered) {
        answer_again(self, from, in);
        return;
    }
    if (message->number == last->number && in == LANE_STEP)
        return; /* it is still waiting */

    last->number = message->number;
    last->answered = false;
    last->batches.count = 0;
    if (in == LANE_STEP)
        from->activity = WORKING;
    uint64_t incarnation = from->incarnation;
    corf_status status = serve(self, &(request){from, message, in, payload});
    if (status != CORF_OK && member_find(self, incarnation) != NULL)
        answer_once(self, from, in, status);
    self->unsettled = true;
}

static void turn_away(job *self, peer_id peer, const Wire__Envelope *envelope)
{
    const departure *gone = departure_find(self, envelope->from);
    bool joining = envelope->body_case == WIRE__ENVELOPE__BODY_HEARTBEAT &&
                   !envelope->heartbeat->joined &&
                   envelope->heartbeat->farewell == WIRE__HEARTBEAT__FAREWELL__STAYING;
    if (gone != NULL)
        view_send_dismissal(self, peer, gone->status, gone->text);
    else if (!joining)
        view_send_dismissal(self, peer, CORF_EVICTED,
                            "the coordinator does not know this process: either it was evicted "
                            "long ago, or the coordinator was restarted without its --data-dir");
}

static corf_status take_message(job *self, const Wire__Envelope *envelope, const packet *received)
{
    Wire__Envelope__BodyCase body = envelope->body_case;
    const Wire__Request *message = body == WIRE__ENVELOPE__BODY_REQUEST ? envelope->request : NULL;
    if (message == NULL && body != WIRE__ENVELOPE__BODY_HEARTBEAT &&
        body != WIRE__ENVELOPE__BODY_REPORT)
        return fail(CORF_INVALID,
                    "this address is corf-coordinator's, which takes no such message");
    if (envelope->from == 0 || (message != NULL && message->lane >= LANES))
        return fail(CORF_INVALID, "malformed message: it has no sender, or no such lane");
    if (body == WIRE__ENVELOPE__BODY_HEARTBEAT &&
        (unsigned)envelope->heartbeat->farewell > WIRE__HEARTBEAT__FAREWELL__ABORTING_JOB)
        return fail(CORF_INVALID, "malformed message: there is no farewell %d",
                    envelope->heartbeat->farewell);

    Wire__Request__WhatCase what = message ? message->what_case : WIRE__REQUEST__WHAT__NOT_SET;
    member *from = member_find(self, envelope->from);
    if (from != NULL && body != WIRE__ENVELOPE__BODY_REPORT)
        health_hear(self, from, received->peer);
    if (from != NULL)
        from->stale = envelope->rollbacks != self->rollbacks;

    if (what == WIRE__REQUEST__WHAT_STATUS || what == WIRE__REQUEST__WHAT_STOP ||
        what == WIRE__REQUEST__WHAT_DRAIN)
        visitors_receive(self, received->peer, message);
    else if (what == WIRE__REQUEST__WHAT_JOIN && departure_find(self, envelope->from) == NULL)
        joining_receive(self, received->peer, envelope->from, message);
    else if (from == NULL)
        turn_away(self, received->peer, envelope);
    else if (body == WIRE__ENVELOPE__BODY_REPORT)
        journal_report(self, from, received->peer, envelope->report);
    else if (body == WIRE__ENVELOPE__BODY_HEARTBEAT)
        health_beat(self, from, envelope->heartbeat);
    else
        take_request(self, from, message, received->frames[0]);
    return CORF_OK;
}

void coordinator_receive(job *self, const packet *received, nanoseconds now)
{
    self->now = now;
    if (received->event == PACKET_CLOSED) {
        health_closed(self, received->peer);
        visitors_closed(self, received->peer);
    }
    if (received->event == PACKET_MOVING)
        health_moving(self, received->peer);
    if (received->event != PACKET_MESSAGE)
        return;
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    corf_status status = wire_open(&memory, received, &envelope);
    if (status == CORF_OK)
        status = take_message(self, envelope, received);
    if (status != CORF_OK) {
        log_line(LOG_DEBUG, "refused a message: %s", error_text());
        outbox_refuse(self->out, received->peer, status);
    }
    arena_free(&memory);
}

/* Each of these may give the others something to do. */
static void settle(job *self)
{
    while (self->unsettled) {
        self->unsettled = false;
        recovery_settle(self);
        placement_settle(self);
        draining_settle(self);
        joining_settle(self);
        queue_settle(self);
        rounds_settle(self);
        groups_settle(self);
        steps_settle(self);
        audit_settle(self);
        checkpoints_settle(self);
        stopping_settle(self);
    }
}

nanoseconds coordinator_tick(job *self, nanoseconds now)
{
    self->now = now;
    if (now >= self->sweep_at) {
        health_sweep(self);
        accusations_judge(self);
        journal_resend(self);
        self->placement.restless |= self->placement.moving;
        self->unsettled = true;
    }
    visitors_judge_stops(self);
    settle(self);
    visitors_settle(self);
    if (self->announce) {
        EACH (one, &self->members) {
            Wire__View view = view_for(self, *one);
            view_send(self, *one, &view);
        }
    }
    self->announce = false;
    return self->sweep_at;
}
