#include "communicator/rpc/link.h"

#include "communicator/rpc/encoding.h"

/* After so many probes without an answer, heartbeats report the server as unreachable. */
enum { PROBES_BEFORE_REPORT = 3 };

static const window_limits limits = {.messages = 256, .bytes = 8 << 20, .patience = SECOND};
static const char awaits_replicas[] = "it is waiting for the other copies";

void link_open(shard_link *link, comm_core *core, peer_id peer, const Wire__Shard *shard)
{
    ASSERT(link->server == 0 && link->first == NULL);
    *link = (shard_link){.core = core,
                         .peer = peer,
                         .server = shard->server,
                         .worker = shard->worker,
                         .serial = link->serial + 1,
                         .bytes_sent = link->bytes_sent,
                         .bytes_received = link->bytes_received};
    TEXT_COPY(link->name, shard->name);
    TEXT_COPY(link->address, shard->address);
}

void link_close(shard_link *link)
{
    ASSERT_RULE(6, link->first == NULL);
    cache_slots_clear(&link->cache);
    outbox_hang_up(&link->core->out, link->peer);
    link->server = 0;
}

corf_status link_blame(const shard_link *link, corf_status status)
{
    return fail_within(status, "%s at %s", link->name, link->address);
}

/* ---- Sending ---- */

static size_t frame_bytes(const packet *message)
{
    size_t size = 0;
    for (size_t i = 0; i < MAX_FRAMES; i++)
        size += message->frames[i].size;
    return size;
}

static void send_rpc(shard_link *link, const rpc *request, nanoseconds now)
{
    comm_core *core = link->core;
    /* A write from before a rollback must not go out under the count from after it. */
    ASSERT_RULE(16, !request->is_write || core->rollbacks == core->session.view.rollbacks);
    Wire__RpcHeader header = WIRE__RPC_HEADER__INIT;
    header.id = request->id;
    header.transmission = link->window.transmission;
    /* The shard first applies the journal this far, so a read sees every commit that this member
     * knows of (rule 4). */
    header.position = core->session.view.position;
    packet message = {.peer = link->peer, .address = link->address};
    if (rpc_encode(request, header, link->server, &link->cache, &core->out, now, &message)) {
        link->bytes_sent += frame_bytes(&message) - request->piece_count * sizeof(fragment);
        outbox_post(&core->out, &message);
    } else {
        core->out.starved = true; /* The message is lost, as any may be. */
    }
    packet_drop(&message);
}

void link_transmit(shard_link *link, nanoseconds now)
{
    ASSERT_LOCKED(link->core);
    while (link->unsent != NULL && window_has_room(&link->window, &limits) &&
           !core_has_ended(link->core)) {
        rpc *request = link->unsent;
        ASSERT(!request->is_in_flight);
        link->unsent = request->next;
        request->mark = window_add(&link->window, &limits, request->bytes, now);
        request->is_in_flight = true;
        send_rpc(link, request, now);
        request->was_sent = true;
    }
}

void link_submit(shard_link *link, rpc *request, uint64_t id, nanoseconds now)
{
    ASSERT(link->last == NULL || link->last->id < id);
    request->id = id;
    request->next = NULL;
    EACH_PIECE (part, request) {
        const pulled_clock *pulled = &part->operation->table->clocks[request->link];
        part->clock = pulled->link_serial == link->serial ? pulled->clock : NEVER_PULLED;
    }
    *(link->first != NULL ? &link->last->next : &link->first) = request;
    link->last = request;
    if (link->unsent == NULL)
        link->unsent = request;
    link_transmit(link, now);
}

void link_send_relay(shard_link *link, Wire__Relay copy, slice segments)
{
    ASSERT(link->unsent == NULL);
    Wire__RpcHeader header = WIRE__RPC_HEADER__INIT;
    header.position = link->core->session.view.position;
    copy.rpc = &header;
    Wire__Envelope envelope = ENVELOPE(RELAY, relay, &copy);
    envelope.to = link->server;
    outbox_send(
        &link->core->out, &envelope,
        (packet){
            .peer = link->peer, .address = link->address, .frames = {segments}, .frame_count = 2});
}

static void go_back(shard_link *link, nanoseconds now)
{
    for (rpc *request = link->first; request != link->unsent; request = request->next)
        request->is_in_flight = false;
    link->unsent = link->first;
    window_go_back(&link->window);
    link_transmit(link, now);
}

/* ---- Taking RPCs off ---- */

static rpc *find(const shard_link *link, uint64_t id, rpc **previous)
{
    *previous = NULL;
    rpc *request = link->first;
    for (; request != NULL && request->id < id; request = request->next)
        *previous = request;
    return request != NULL && request->id == id ? request : NULL;
}

/* The RPC keeps its `next`. */
static void take_off(shard_link *link, const rpc *request, rpc *previous)
{
    *(previous != NULL ? &previous->next : &link->first) = request->next;
    if (link->last == request)
        link->last = previous;
    if (link->unsent == request)
        link->unsent = request->next;
    if (request->is_in_flight)
        window_remove(&link->window, 1, request->bytes);
}

void link_cancel(shard_link *link, const rpc *request)
{
    ASSERT_RULE(6, !request->is_write);
    rpc *previous;
    if (find(link, request->id, &previous) != NULL)
        take_off(link, request, previous);
}

static bool is_well_routed(const rpc *request, const uint32_t *heads)
{
    for (size_t i = 0; i < request->segment_count; i++)
        if (heads[request->segments[i].partition] != request->link)
            return false;
    return true;
}

/* The RPCs behind a misrouted one go too, or a partition's numbers would arrive out of order. */
rpc *link_recall(shard_link *link, const uint32_t *heads)
{
    rpc *previous = NULL;
    rpc *first = link->first;
    for (; heads != NULL && first != NULL && is_well_routed(first, heads); first = first->next)
        previous = first;
    if (heads != NULL && first != NULL && first->is_in_flight)
        window_drain(&link->window, core_now(link->core));
    for (const rpc *request = first; request != NULL; request = request->next)
        take_off(link, request, previous);
    return first;
}

/* ---- Receiving ---- */

static bool has_lost_any(const shard_link *link, const Wire__Reply *reply, const packet *received)
{
    for (const rpc *request = link->first; request != link->unsent; request = request->next)
        if (window_has_lost(&link->window, reply, received, request->id, request->mark))
            return true;
    return false;
}

static void take_probe_reply(shard_link *link, const Wire__Reply *reply, const packet *received,
                             nanoseconds now)
{
    if (reply->refusal != NULL || reply->pending)
        TEXT_COPY(link->last_news, reply->refusal != NULL ? reply->refusal->text : awaits_replicas);
    if (has_lost_any(link, reply, received) && window_may_repeat(&link->window, &limits, now))
        go_back(link, now);
    link_transmit(link, now);
}

/* A shard acknowledges an update before it applies it, so its result comes with a later reply. */
static void note_answer(shard_link *link, const rpc *request, const Wire__Reply *reply)
{
    const operation *op = rpc_operation(request);
    if (request->is_write) {
        if (write_is_update((const write_op *)op))
            link->last_update = MAX(link->last_update, request->id);
        return;
    }
    if (((const read_op *)op)->follows_updates && request->id > link->last_update)
        link->last_update = 0;
    cache_slots_confirm(&link->cache, request->id, reply->keys_cached);
}

static rpc *take_reply(shard_link *link, const Wire__Reply *reply, const packet *received,
                       nanoseconds now)
{
    corf_status refusal = reply->refusal != NULL ? wire_raise(reply->refusal) : CORF_OK;
    if (refusal != CORF_RESTARTED)
        window_hear(&link->window);
    if (window_take_probe_reply(&link->window, reply)) {
        take_probe_reply(link, reply, received, now);
        return NULL;
    }
    rpc *previous;
    rpc *request = find(link, reply->id, &previous);
    if (request == NULL)
        return NULL;
    if (reply->redirect || refusal == CORF_EVICTED || refusal == CORF_RESTARTED) {
        /* The RPC stays. The next view brings a new map, a rollback or this member's eviction. */
        TEXT_COPY(link->last_news, reply->redirect ? "the partitions have moved" : error_text());
        if (previous == NULL)
            session_beat(&link->core->session, now);
    } else if (reply->pending) {
        TEXT_COPY(link->last_news, awaits_replicas);
    } else if (reply->nack) {
        /* A message that could not be built would be lost again at once, so a probe retries. */
        bool is_starved = link->core->out.starved || now < link->core->starved_until;
        if (reply->transmission == link->window.transmission && !is_starved)
            go_back(link, now);
    } else if (refusal != CORF_OK && request->is_write) {
        /* It has used no number, so every later write would wait behind the gap. */
        core_end(link->core, link_blame(link, refusal));
    } else {
        take_off(link, request, previous);
        if (previous == NULL) {
            link->last_news[0] = '\0';
            window_advance(&link->window, &limits, now);
        }
        note_answer(link, request, reply);
        return request;
    }
    return NULL;
}

rpc *link_receive(shard_link *link, const packet *received, arena *memory,
                  const Wire__Reply **reply, nanoseconds now)
{
    static const char *const news[] = {
        [PACKET_RESOLVING] = "no name server has answered for its name",
        [PACKET_RESOLVED] = "",
        [PACKET_UNRESOLVED] = "its name does not resolve here; see its --advertise",
        [PACKET_MOVING] = "its connection is moving, but slowly"};
    if (received->event < COUNT_OF(news) && news[received->event] != NULL)
        TEXT_COPY(link->last_news, news[received->event]);
    if (received->event == PACKET_MOVING)
        window_hear(&link->window);
    if (received->event != PACKET_MESSAGE || link->server == 0)
        return NULL;

    link->bytes_received += frame_bytes(received);
    const Wire__Envelope *envelope;
    corf_status status = wire_open(memory, received, &envelope);
    if (status == CORF_OK && envelope->body_case == WIRE__ENVELOPE__BODY_REFUSAL)
        status = wire_raise(envelope->refusal);
    if (status != CORF_OK)
        core_end(link->core, link_blame(link, status));
    if (status != CORF_OK || envelope->body_case != WIRE__ENVELOPE__BODY_REPLY)
        return NULL;
    *reply = envelope->reply;
    return take_reply(link, *reply, received, now);
}

nanoseconds link_tick(shard_link *link, nanoseconds now)
{
    session *session = &link->core->session;
    window *window = &link->window;
    link_transmit(link, now);
    bool is_suspect = link->server == session->view.suspect;
    if (!window_is_waiting(window) && !is_suspect)
        return NEVER;
    if (now >= window->probe_at)
        window_probe_shard(window, &limits, &link->core->out, link->server, 0,
                           (packet){.peer = link->peer, .address = link->address}, now);
    /* The coordinator judges a suspect within a heartbeat time-out, so probes come faster. */
    if (is_suspect)
        window->probe_at =
            MIN(window->probe_at, now + MAX(session->view.heartbeat_timeout / 8, MILLISECOND));
    if (window->silence >= PROBES_BEFORE_REPORT)
        session->report.unreachable = link->server;
    return window->probe_at;
}
