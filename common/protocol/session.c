#include "common/protocol/session.h"

#include "common/naming/discovery.h"

/* The wait before a request is repeated doubles from the first of these to the second. */
static const nanoseconds first_retry = 250 * MILLISECOND;
static const nanoseconds longest_retry = 2 * SECOND;

/* Heartbeats go out this often when they have something to say, or an answer is awaited. A step is
 * reported in one interval and announced in the next, so the global step is under 100 ms old. */
static const nanoseconds eager_interval = 40 * MILLISECOND;

/* A process that has not joined sends no heartbeats. It asks the transport this often whether its
 * answer is on the way. */
static const nanoseconds inquiry_interval = 100 * MILLISECOND;

/* A coordinator that stores nothing cannot come back, so only a broken connection is waited for. */
static const nanoseconds reconnect_grace = SECOND;

void session_init(session *session, outbox *out, const char *coordinator, nanoseconds now)
{
    *session = (struct session){.out = out,
                                .view = WIRE__VIEW__INIT,
                                .link = PACKET_CLOSED,
                                .beat_at = now,
                                .heard_at = now,
                                .ticked_at = now,
                                .closed_at = NEVER};
    session->view.rank = -1;
    TEXT_COPY(session->address, coordinator);
}

void session_free(session *session)
{
    for (rpc_channel channel = 0; channel < CHANNELS; channel++) {
        packet_drop(&session->calls[channel].request);
        slice_drop(&session->calls[channel].payload);
    }
    slice_drop(&session->map);
    slice_drop(&session->directory);
}

/* ---- Sending ---- */

static void send_request(session *session, rpc_call *call, nanoseconds now)
{
    /* A repeat is the same packed message, and so has the same number. */
    ASSERT_RULE(1, call->pending && call->number > 0 && call->request.header.owner != NULL);
    outbox_post(session->out, &call->request);
    call->beats = session->beats;
    call->resend_at = now + call->retry_interval;
    call->retry_interval = MIN(2 * call->retry_interval, longest_retry);
}

corf_status session_withhold(session *session, rpc_channel channel, Wire__Request *request,
                             slice payload, nanoseconds now)
{
    ASSERT(channel < CHANNELS);
    rpc_call *call = &session->calls[channel];
    request->channel = channel;
    request->number = call->number + 1;
    slice header = outbox_pack(session->out, &ENVELOPE(REQUEST, request, request));
    if (header.owner == NULL)
        return fail_no_memory();

    packet_drop(&call->request);
    slice_drop(&call->payload);
    call->request = (packet){.peer = PEER_COORDINATOR,
                             .address = session->address,
                             .header = header,
                             .frames = {slice_hold(payload)},
                             .frame_count = payload.owner != NULL};
    call->number++;
    call->rollbacks = session->view.rollbacks;
    call->pending = call->is_withheld = true;
    call->asked_at = now;
    call->resend_at = NEVER;
    session->joining |= request->what_case == WIRE__REQUEST__WHAT_JOIN;
    return CORF_OK;
}

void session_release(session *session, rpc_channel channel, nanoseconds now)
{
    rpc_call *call = &session->calls[channel];
    if (!call->is_withheld)
        return;
    call->is_withheld = false;
    call->retry_interval = first_retry;
    session->inquire_at = now + inquiry_interval;
    send_request(session, call, now);
}

void session_abandon(session *session, rpc_channel channel)
{
    rpc_call *call = &session->calls[channel];
    if (!call->is_withheld)
        return;
    call->pending = call->is_withheld = false;
    packet_drop(&call->request);
}

corf_status session_ask(session *session, rpc_channel channel, Wire__Request *request,
                        slice payload, nanoseconds now)
{
    TRY(session_withhold(session, channel, request, payload, now));
    session_release(session, channel, now);
    return CORF_OK;
}

uint64_t session_beat(session *session, nanoseconds now)
{
    timings_message longest;
    scalars_message reported;
    Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
    beat.serial = ++session->beats;
    beat.explain = now < session->explain_until;
    beat.intent = session->intent;
    beat.reason = session->reason;
    beat.steps = session->report.steps;
    beat.step_time = session->report.step_time;
    beat.longest = timings_to_wire(&session->report.longest, &longest);
    beat.joined = session->member;
    beat.map_version = session->report.map_version;
    beat.scans_closed = session->report.scans_closed;
    beat.unreachable = session->report.unreachable;
    beat.draining = session->report.draining;
    beat.advertisement = session->report.advertisement;
    beat.disk = session->report.disk;
    beat.counters = session->report.counters;
    beat.n_counters = COUNTERS;
    scalars_take(&session->report.scalars, &reported, &beat);
    outbox_send(session->out, &ENVELOPE(HEARTBEAT, heartbeat, &beat),
                (packet){.peer = PEER_COORDINATOR, .address = session->address});
    session->beat_at = now;
    session->steps_told = session->report.steps;
    return beat.serial;
}

void session_leave(session *session, Wire__Heartbeat__Intent intent, const char *reason,
                   nanoseconds now)
{
    ASSERT(intent != WIRE__HEARTBEAT__INTENT__STAYING);
    if (session->intent != WIRE__HEARTBEAT__INTENT__STAYING || session->ended.status != CORF_OK)
        return;
    session->intent = intent;
    TEXT_COPY(session->reason, reason);
    for (rpc_channel channel = 0; channel < CHANNELS; channel++)
        session->calls[channel].resend_at = NEVER;
    session_beat(session, now);
}

/* ---- Receiving ---- */

static void note_round_trip(session *session, nanoseconds time)
{
    if (session->round_trip == 0 || time < session->round_trip)
        session->round_trip = MAX(time, 1);
}

static void take_view(session *session, const Wire__View *view, nanoseconds now)
{
    if (view->dismissal != NULL) {
        failure_keep(&session->ended, wire_raise(view->dismissal));
        session->dismissed = true;
        return;
    }
    session->member = true;
    if (view->echo == session->beats && view->echo > session->echo)
        note_round_trip(session, now - session->beat_at);
    if (view->echo > session->echo)
        TEXT_COPY(session->hung_disk, view->hung_disk);
    session->echo = MAX(session->echo, view->echo);
    if (view->waiting_for[0] != '\0')
        TEXT_COPY(session->waiting_for, view->waiting_for);
    if (view->probe)
        session_beat(session, now);
    if (view->stamp <= session->view.stamp)
        return;
    if (view->timeouts != NULL) {
        session->timeouts = (timings){0};
        timings_raise(&session->timeouts, view->timeouts);
    }
    /* A restarted coordinator may be behind on steps until everyone has told it theirs. */
    uint64_t step = view->rollbacks == session->view.rollbacks ? session->view.global_step : 0;
    session->view = *view;
    session->view.global_step = MAX(step, view->global_step);
    session->view.heartbeat_timeout = duration_from_wire(view->heartbeat_timeout);
    session->view.orphan_timeout = duration_from_wire(view->orphan_timeout);
    session->view.waiting_for = session->view.hung_disk = NULL;
    session->view.timeouts = NULL;
    session->viewed_at = now;
    session->out->rollbacks = view->rollbacks;
}

static void take_answer(session *session, const Wire__Answer *answer, slice payload,
                        nanoseconds now)
{
    if (answer->view != NULL)
        take_view(session, answer->view, now);
    if (answer->channel >= CHANNELS || answer->n_batches > MAX_LEASE)
        return;
    rpc_call *call = &session->calls[answer->channel];
    if (!call->pending || answer->number != call->number)
        return;
    if (answer->awaited[0] != '\0') {
        TEXT_COPY(session->waiting_for, answer->awaited);
        return;
    }
    call->pending = call->is_withheld = false;
    note_round_trip(session, now - call->asked_at);
    packet_drop(&call->request);
    call->outcome.status = status_from_wire(answer->status);
    TEXT_COPY(call->outcome.text, answer->text);
    call->result = answer->result;
    call->table = answer->table;
    call->incarnation = answer->incarnation;
    call->since = answer->since;
    call->value = answer->value;
    call->batch_count = answer->n_batches;
    for (size_t i = 0; i < answer->n_batches; i++)
        call->batches[i] = answer->batches[i];
    call->payload = slice_hold(payload);
}

static void take_directory(session *session, uint64_t stamp, slice packed)
{
    if (stamp <= session->directory_stamp)
        return;
    session->directory_stamp = stamp;
    slice_drop(&session->directory);
    session->directory = slice_hold(packed);
}

static corf_status take_message(session *session, arena *memory, const packet *received,
                                nanoseconds now)
{
    const Wire__Envelope *envelope;
    TRY(wire_open(memory, received, &envelope));
    session->heard_at = now;
    if (envelope->body_case == WIRE__ENVELOPE__BODY_VIEW && received->frame_count > 0) {
        slice_drop(&session->map);
        session->map = slice_hold(received->frames[0]);
    }
    if (envelope->body_case == WIRE__ENVELOPE__BODY_VIEW)
        take_view(session, envelope->view, now);
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_ANSWER)
        take_answer(session, envelope->answer, received->frames[0], now);
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_DIRECTORY)
        take_directory(session, envelope->directory, received->frames[0]);
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_REFUSAL)
        return wire_raise(envelope->refusal);
    return CORF_OK;
}

static void take_event(session *session, packet_event event, nanoseconds now)
{
    if (event == PACKET_RESOLVING || event == PACKET_RESOLVED || event == PACKET_UNRESOLVED) {
        session->naming = event;
        return;
    }
    bool was_connected = session->link == PACKET_CONNECTED;
    session->link = event;
    session->ever_accepted |= event == PACKET_ACCEPTED;
    if (event == PACKET_CLOSED && was_connected) {
        session->closed_at = now;
        session->closed_in_silence = now - session->heard_at > COORDINATOR_TCP_TIMEOUT - SECOND;
    }
    if (event != PACKET_CONNECTED || session->closed_at == NEVER)
        return;
    /* What went into the old connection may be lost. A member learns that from the next echo. */
    session->closed_at = NEVER;
    for (rpc_channel channel = 0; channel < CHANNELS; channel++)
        if (session->calls[channel].resend_at != NEVER)
            session->calls[channel].resend_at = now;
    if (session->joining)
        session_beat(session, now);
}

/* Part of a large request or answer has crossed. All else is queued behind it, so nothing is
 * late. */
static void note_progress(session *session, nanoseconds now)
{
    session->heard_at = now;
    for (rpc_call *call = session->calls; call < session->calls + CHANNELS; call++)
        call->resend_at = MAX(call->resend_at, now + call->retry_interval);
}

void session_receive(session *session, const packet *received, nanoseconds now)
{
    if (session->ended.status != CORF_OK)
        return;
    uint64_t stamp = session->view.stamp;
    if (received->event == PACKET_MESSAGE) {
        arena memory;
        arena_init(&memory);
        failure_keep(&session->ended, fail_within(take_message(session, &memory, received, now),
                                                  "the coordinator at %s", session->address));
        arena_free(&memory);
    } else if (received->event == PACKET_MOVING) {
        note_progress(session, now);
    } else {
        take_event(session, received->event, now);
    }
    ASSERT_RULE(13, session->view.stamp >= stamp);
}

/* ---- For the owner ---- */

slice session_take_map(session *session)
{
    return slice_move(&session->map);
}

slice session_take_directory(session *session)
{
    return slice_move(&session->directory);
}

void session_forget_why(session *session)
{
    session->waiting_for[0] = '\0';
}

void session_ask_why(session *session, nanoseconds until)
{
    session_forget_why(session);
    session->explain_until = until;
}

bool session_is_connected(const session *session)
{
    return session->link == PACKET_CONNECTED && session->ended.status == CORF_OK;
}

bool session_was_told_to_wait(const session *session, nanoseconds now)
{
    return !session->joining && session->waiting_for[0] != '\0' &&
           now - session->heard_at < longest_retry + SECOND;
}

corf_status session_silence(const session *session, corf_status status, nanoseconds waited)
{
    const char *why = "nothing listens there; check the address and that corf-coordinator runs";
    bool by_file = discovery_is_by_file(session->address);
    if (session->link == PACKET_CONNECTED)
        why = "it is connected but silent; it may be frozen or cut off";
    else if (session->naming == PACKET_RESOLVING && by_file)
        why = "that file, or the host in it, is still being looked up";
    else if (session->naming == PACKET_RESOLVING)
        why = "no name server has answered for its name";
    else if (session->naming == PACKET_UNRESOLVED && by_file)
        why = "there is no address in that file; corf-coordinator --address-file writes it";
    else if (session->naming == PACKET_UNRESOLVED)
        why = "its name does not resolve; check the address";
    else if (session->closed_at != NEVER && session->closed_in_silence)
        why = "it fell silent; its machine may be down or cut off";
    else if (session->closed_at != NEVER)
        why = "its connection closed and it has not come back";
    else if (session->ever_accepted)
        why = "what listens there does not answer as corf-coordinator does; check the address";
    return fail(status, "no answer from the coordinator at %s in %.3g s: %s", session->address,
                to_seconds(waited), why);
}

/* ---- Timers ---- */

static nanoseconds beat_interval(const session *session)
{
    bool leaving = session->intent != WIRE__HEARTBEAT__INTENT__STAYING;
    bool lacks_map =
        session->report.map_version != 0 && session->report.map_version < session->view.map_version;
    bool has_news = session->beat_at < session->explain_until || lacks_map ||
                    (session->report.steps != session->steps_told && !session->view.sync);
    nanoseconds usual = MAX(MIN(session->view.heartbeat_timeout / 8, SECOND), MILLISECOND);
    /* Each answer would bring the map, and on a slow link the first may still be coming. */
    if (lacks_map && !leaving && session->echo < session->beats)
        return MIN(first_retry, usual);
    if ((leaving || has_news) && session_is_connected(session))
        return eager_interval;
    return session->member ? usual : first_retry;
}

/* Ends the session if the coordinator has been away for too long. Returns when to look again. */
static nanoseconds watch_coordinator(session *session, nanoseconds now)
{
    /* If this process was paused, the silence is no fault of the coordinator's. */
    if (now - session->ticked_at > 2 * SECOND)
        session->heard_at = now;
    if (now - session->ticked_at > reconnect_grace / 2 && session->closed_at != NEVER)
        session->closed_at = now;
    session->ticked_at = now;
    if (!session->member)
        return NEVER;

    nanoseconds deadline =
        session->heard_at + session->view.orphan_timeout + beat_interval(session);
    if (now >= deadline)
        failure_keep(&session->ended,
                     session_silence(session, CORF_UNAVAILABLE, now - session->heard_at));
    /* After a long silence, it may have been this end that closed, and the network that failed. */
    if (session->view.durable || session->closed_at == NEVER || session->closed_in_silence)
        return deadline;
    if (now >= session->closed_at + reconnect_grace)
        failure_keep(&session->ended,
                     fail(CORF_UNAVAILABLE,
                          "the coordinator at %s is gone; with --data-dir, a job can wait for it "
                          "to be restarted",
                          session->address));
    return MIN(deadline, now + reconnect_grace / 8);
}

/* A member's heartbeats are its probes: they queue behind a request, and their echoes behind its
 * answer. Returns when to call again, unless an echo comes first. */
static nanoseconds repeat_if_lost(session *session, rpc_call *call, nanoseconds now)
{
    if (now < call->resend_at)
        return call->resend_at;
    if (!session->member || !session->joining || session->echo > call->beats) {
        send_request(session, call, now);
        return call->resend_at;
    }
    if (session->beats == call->beats)
        session_beat(session, now);
    return NEVER;
}

/* Asks the transport whether an awaited message is crossing. Returns when to call again. */
static nanoseconds inquire(session *session, nanoseconds now)
{
    bool is_awaited =
        session->member ? session->echo < session->beats : session->calls[CHANNEL_GENERAL].pending;
    if (!is_awaited || !session_is_connected(session))
        return NEVER;
    if (now >= session->inquire_at && now - session->heard_at >= inquiry_interval) {
        outbox_inquire(session->out, PEER_COORDINATOR);
        session->inquire_at = now + (session->member ? SECOND : inquiry_interval);
    }
    /* A member is woken by its next heartbeat. */
    return session->member ? NEVER : MAX(session->inquire_at, session->heard_at + inquiry_interval);
}

nanoseconds session_tick(session *session, nanoseconds now)
{
    nanoseconds next = watch_coordinator(session, now);
    if (session->ended.status != CORF_OK)
        return NEVER;
    nanoseconds inquire_at = inquire(session, now);
    next = MIN(next, inquire_at);
    for (rpc_call *call = session->calls; call < session->calls + CHANNELS; call++) {
        nanoseconds due = call->pending ? repeat_if_lost(session, call, now) : NEVER;
        next = MIN(next, due);
    }
    if (!session->joining)
        return next;
    if (now >= session->beat_at + beat_interval(session))
        session_beat(session, now);
    return MIN(next, session->beat_at + beat_interval(session));
}
