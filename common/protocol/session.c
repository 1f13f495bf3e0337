#include "common/session.h"

#include "common/discovery.h"

static const nanoseconds first_patience = 250 * MILLISECOND;
static const nanoseconds most_patience = 2 * SECOND;

/* Heartbeats come this soon when they have something to say, or an answer is awaited. Twice this
 * keeps the global step under 100 ms old. */
static const nanoseconds eager_beat = 40 * MILLISECOND;

/* How often a visitor, which has no heartbeats, asks whether its answer is on the way. */
static const nanoseconds inquire_every = 100 * MILLISECOND;

/* A coordinator that stores nothing cannot come back, so only a broken connection is waited for. */
static const nanoseconds reconnect_grace = SECOND;

void session_init(session *talk, outbox *out, const char *coordinator, nanoseconds now)
{
    *talk = (session){.out = out,
                      .view = WIRE__VIEW__INIT,
                      .link = PACKET_CLOSED,
                      .beat_at = now,
                      .heard_at = now,
                      .ticked_at = now,
                      .closed_at = NEVER};
    talk->view.rank = -1;
    TEXT_COPY(talk->address, coordinator);
}

void session_free(session *talk)
{
    for (lane in = 0; in < LANES; in++) {
        packet_drop(&talk->calls[in].request);
        slice_drop(&talk->calls[in].payload);
    }
    slice_drop(&talk->map);
    slice_drop(&talk->roster);
}

static void send_request(session *talk, call *asked, nanoseconds now)
{
    outbox_post(talk->out, &asked->request);
    asked->beats = talk->beats;
    asked->resend_at = now + asked->patience;
    asked->patience = MIN(2 * asked->patience, most_patience);
}

corf_status session_ask(session *talk, lane in, Wire__Request *request, slice payload,
                        nanoseconds now)
{
    call *asked = &talk->calls[in];
    request->lane = in;
    request->number = asked->number + 1;
    slice header = outbox_pack(talk->out, &ENVELOPE(REQUEST, request, request));
    if (header.owner == NULL)
        return fail_no_memory();

    packet_drop(&asked->request);
    slice_drop(&asked->payload);
    asked->request = (packet){.peer = PEER_COORDINATOR,
                              .address = talk->address,
                              .header = header,
                              .frames = {slice_hold(payload)},
                              .frame_count = payload.owner != NULL};
    asked->number++;
    asked->rollbacks = talk->view.rollbacks;
    asked->pending = true;
    asked->patience = first_patience;
    talk->inquire_at = now + inquire_every;
    talk->joining |= request->what_case == WIRE__REQUEST__WHAT_JOIN;
    send_request(talk, asked, now);
    return CORF_OK;
}

uint64_t session_beat(session *talk, nanoseconds now)
{
    timings_message longest;
    scalars_message reported;
    Wire__Heartbeat beat = WIRE__HEARTBEAT__INIT;
    beat.serial = ++talk->beats;
    beat.explain = now < talk->explain_until;
    beat.farewell = talk->farewell;
    beat.reason = talk->reason;
    beat.steps = talk->steps;
    beat.step_time = talk->step_time;
    beat.longest = timings_to_wire(&talk->longest, &longest);
    beat.joined = talk->member;
    beat.routes = talk->routes;
    beat.scans_closed = talk->scans_closed;
    beat.unreachable = talk->unreachable;
    beat.draining = talk->draining;
    beat.presence = talk->presence;
    beat.counters = talk->counters;
    beat.n_counters = COUNTERS;
    scalars_take(&talk->scalars, &reported, &beat);
    outbox_send(talk->out, &ENVELOPE(HEARTBEAT, heartbeat, &beat),
                (packet){.peer = PEER_COORDINATOR, .address = talk->address});
    talk->beat_at = now;
    talk->steps_told = talk->steps;
    return beat.serial;
}

void session_leave(session *talk, Wire__Heartbeat__Farewell how, const char *reason,
                   nanoseconds now)
{
    if (talk->farewell != WIRE__HEARTBEAT__FAREWELL__STAYING || talk->ended.status != CORF_OK)
        return;
    talk->farewell = how;
    TEXT_COPY(talk->reason, reason);
    for (lane in = 0; in < LANES; in++)
        talk->calls[in].resend_at = NEVER;
    session_beat(talk, now);
}

static void take_view(session *talk, const Wire__View *view, nanoseconds now)
{
    if (view->dismissal != NULL) {
        failure_keep(&talk->ended, wire_raise(view->dismissal));
        talk->dismissed = true;
        return;
    }
    talk->member = true;
    talk->echo = MAX(talk->echo, view->echo);
    if (view->waiting_for[0] != '\0')
        TEXT_COPY(talk->waiting_for, view->waiting_for);
    if (view->probe)
        session_beat(talk, now);
    if (view->stamp <= talk->view.stamp)
        return;
    if (view->timeouts != NULL) {
        talk->timeouts = (timings){0};
        timings_raise(&talk->timeouts, view->timeouts);
    }
    /* A restarted coordinator may be behind on steps until everyone has told it theirs. */
    uint64_t step = view->rollbacks == talk->view.rollbacks ? talk->view.global_step : 0;
    talk->view = *view;
    talk->view.global_step = MAX(step, view->global_step);
    talk->view.heartbeat_timeout = duration_from_wire(view->heartbeat_timeout);
    talk->view.orphan_timeout = duration_from_wire(view->orphan_timeout);
    talk->view.waiting_for = NULL;
    talk->view.timeouts = NULL;
    talk->viewed_at = now;
    talk->out->rollbacks = view->rollbacks;
}

static void take_answer(session *talk, const Wire__Answer *answer, slice payload, nanoseconds now)
{
    if (answer->view != NULL)
        take_view(talk, answer->view, now);
    if (answer->lane >= LANES || answer->n_batches > MAX_LEASE)
        return;
    call *asked = &talk->calls[answer->lane];
    if (!asked->pending || answer->number != asked->number)
        return;
    asked->pending = false;
    packet_drop(&asked->request);
    asked->outcome.status = status_from_wire(answer->status);
    TEXT_COPY(asked->outcome.text, answer->text);
    asked->verdict = answer->verdict;
    asked->table = answer->table;
    asked->incarnation = answer->incarnation;
    asked->since = answer->since;
    asked->value = answer->value;
    asked->batch_count = answer->n_batches;
    for (size_t i = 0; i < answer->n_batches; i++)
        asked->batches[i] = answer->batches[i];
    asked->payload = slice_hold(payload);
}

static void take_roster(session *talk, uint64_t stamp, slice packed)
{
    if (stamp <= talk->roster_stamp)
        return;
    talk->roster_stamp = stamp;
    slice_drop(&talk->roster);
    talk->roster = slice_hold(packed);
}

static corf_status take_message(session *talk, arena *memory, const packet *received,
                                nanoseconds now)
{
    const Wire__Envelope *envelope;
    TRY(wire_open(memory, received, &envelope));
    talk->heard_at = now;
    if (envelope->body_case == WIRE__ENVELOPE__BODY_VIEW && received->frame_count > 0) {
        slice_drop(&talk->map);
        talk->map = slice_hold(received->frames[0]);
    }
    if (envelope->body_case == WIRE__ENVELOPE__BODY_VIEW)
        take_view(talk, envelope->view, now);
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_ANSWER)
        take_answer(talk, envelope->answer, received->frames[0], now);
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_ROSTER)
        take_roster(talk, envelope->roster, received->frames[0]);
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_REFUSAL)
        return wire_raise(envelope->refusal);
    return CORF_OK;
}

static void take_news(session *talk, packet_event event, nanoseconds now)
{
    if (event == PACKET_RESOLVING || event == PACKET_RESOLVED || event == PACKET_UNRESOLVED) {
        talk->naming = event;
        return;
    }
    bool was_connected = talk->link == PACKET_CONNECTED;
    talk->link = event;
    talk->ever_accepted |= event == PACKET_ACCEPTED;
    if (event == PACKET_CLOSED && was_connected) {
        talk->closed_at = now;
        talk->closed_in_silence = now - talk->heard_at > COORDINATOR_DEAF_AFTER - SECOND;
    }
    if (event != PACKET_CONNECTED || talk->closed_at == NEVER)
        return;
    /* What went into the old connection may be lost. A member learns that from the next echo. */
    talk->closed_at = NEVER;
    for (lane in = 0; in < LANES; in++)
        if (talk->calls[in].resend_at != NEVER)
            talk->calls[in].resend_at = now;
    if (talk->joining)
        session_beat(talk, now);
}

/* A large request or answer is on its way, and all else is behind it. */
static void take_motion(session *talk, nanoseconds now)
{
    talk->heard_at = now;
    for (call *asked = talk->calls; asked < talk->calls + LANES; asked++)
        asked->resend_at = MAX(asked->resend_at, now + asked->patience);
}

void session_receive(session *talk, const packet *received, nanoseconds now)
{
    if (talk->ended.status != CORF_OK)
        return;
    if (received->event == PACKET_MOVING)
        take_motion(talk, now);
    else if (received->event != PACKET_MESSAGE)
        take_news(talk, received->event, now);
    if (received->event != PACKET_MESSAGE)
        return;
    arena memory;
    arena_init(&memory);
    corf_status status = take_message(talk, &memory, received, now);
    if (status != CORF_OK)
        failure_keep(&talk->ended, fail_within(status, "the coordinator at %s", talk->address));
    arena_free(&memory);
}

bool session_is_connected(const session *talk)
{
    return talk->link == PACKET_CONNECTED && talk->ended.status == CORF_OK;
}

corf_status session_silence(const session *talk, corf_status status, nanoseconds waited)
{
    const char *why = "nothing listens there; check the address and that corf-coordinator runs";
    bool by_file = discovery_is_by_file(talk->address);
    if (talk->link == PACKET_CONNECTED)
        why = "it is connected but silent; it may be frozen or cut off";
    else if (talk->naming == PACKET_RESOLVING && by_file)
        why = "that file, or the host in it, is still being looked up";
    else if (talk->naming == PACKET_RESOLVING)
        why = "no name server has answered for its name";
    else if (talk->naming == PACKET_UNRESOLVED && by_file)
        why = "there is no address in that file; corf-coordinator --address-file writes it";
    else if (talk->naming == PACKET_UNRESOLVED)
        why = "its name does not resolve; check the address";
    else if (talk->closed_at != NEVER && talk->closed_in_silence)
        why = "it fell silent; its machine may be down or cut off";
    else if (talk->closed_at != NEVER)
        why = "its connection closed and it has not come back";
    else if (talk->ever_accepted)
        why = "what listens there does not answer as corf-coordinator does; check the address";
    return fail(status, "no answer from the coordinator at %s in %.3g s: %s", talk->address,
                to_seconds(waited), why);
}

static nanoseconds beat_interval(const session *talk)
{
    bool leaving = talk->farewell != WIRE__HEARTBEAT__FAREWELL__STAYING;
    bool lacks_map = talk->routes != 0 && talk->routes < talk->view.routes;
    bool news = talk->beat_at < talk->explain_until || lacks_map ||
                (talk->steps != talk->steps_told && !talk->view.sync);
    nanoseconds usual = MAX(MIN(talk->view.heartbeat_timeout / 8, SECOND), MILLISECOND);
    /* Each answer would bring the map, and on a slow link the first may still be coming. */
    if (lacks_map && !leaving && talk->echo < talk->beats)
        return MIN(first_patience, usual);
    if ((leaving || news) && session_is_connected(talk))
        return eager_beat;
    return talk->member ? usual : first_patience;
}

static nanoseconds watch_coordinator(session *talk, nanoseconds now)
{
    /* If this process was stopped, the silence was its own. */
    if (now - talk->ticked_at > 2 * SECOND)
        talk->heard_at = now;
    if (now - talk->ticked_at > reconnect_grace / 2 && talk->closed_at != NEVER)
        talk->closed_at = now;
    talk->ticked_at = now;
    if (!talk->member)
        return NEVER;

    nanoseconds deadline = talk->heard_at + talk->view.orphan_timeout + beat_interval(talk);
    if (now >= deadline)
        failure_keep(&talk->ended, session_silence(talk, CORF_UNAVAILABLE, now - talk->heard_at));
    /* After a long silence, it may have been this end that closed, and the network that failed. */
    if (talk->view.durable || talk->closed_at == NEVER || talk->closed_in_silence)
        return deadline;
    if (now >= talk->closed_at + reconnect_grace)
        failure_keep(&talk->ended,
                     fail(CORF_UNAVAILABLE,
                          "the coordinator at %s is gone; with --data-dir, a job can wait for it "
                          "to be restarted",
                          talk->address));
    return MIN(deadline, now + reconnect_grace / 8);
}

/* A member's heartbeats are its probes: they queue behind a request, and their echoes behind its
 * answer. Returns when to call again, unless an echo comes first. */
static nanoseconds repeat_if_lost(session *talk, call *asked, nanoseconds now)
{
    if (now < asked->resend_at)
        return asked->resend_at;
    if (!talk->member || !talk->joining || talk->echo > asked->beats) {
        send_request(talk, asked, now);
        return asked->resend_at;
    }
    if (talk->beats == asked->beats)
        session_beat(talk, now);
    return NEVER;
}

static nanoseconds inquire(session *talk, nanoseconds now)
{
    bool is_awaited = talk->member ? talk->echo < talk->beats : talk->calls[LANE_GENERAL].pending;
    if (!is_awaited || !session_is_connected(talk))
        return NEVER;
    if (now >= talk->inquire_at && now - talk->heard_at >= inquire_every) {
        outbox_inquire(talk->out, PEER_COORDINATOR);
        talk->inquire_at = now + (talk->member ? SECOND : inquire_every);
    }
    /* A member is woken by its next heartbeat. */
    return talk->member ? NEVER : MAX(talk->inquire_at, talk->heard_at + inquire_every);
}

nanoseconds session_tick(session *talk, nanoseconds now)
{
    nanoseconds next = watch_coordinator(talk, now);
    if (talk->ended.status != CORF_OK)
        return NEVER;
    nanoseconds inquire_at = inquire(talk, now);
    next = MIN(next, inquire_at);
    for (call *asked = talk->calls; asked < talk->calls + LANES; asked++) {
        nanoseconds due = asked->pending ? repeat_if_lost(talk, asked, now) : NEVER;
        next = MIN(next, due);
    }
    if (!talk->joining)
        return next;
    if (now >= talk->beat_at + beat_interval(talk))
        session_beat(talk, now);
    return MIN(next, talk->beat_at + beat_interval(talk));
}
