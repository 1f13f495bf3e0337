#include "tests/sim/fabric.h"

#include <inttypes.h>

#include "common/base/text.h"
#include "tests/sim/describe.h"

/* Heartbeats get through often enough that bad weather alone is no reason for an eviction. */
enum { MOST_LOSSES_IN_A_ROW = 3 };
static const nanoseconds longest_delay = 3 * SECOND;

/* As ZeroMQ does, a link keeps what is sent while it is down, and dials until it is up. */
typedef struct link {
    node *dialler;
    peer_id number;
    char address[32];
    struct connection *connection; /* as the dialler sees it */
    LIST(packet) waiting;
    bool hung_up;
} link;

/* One direction of a connection. */
typedef struct pipe_end {
    node *from, *to;
    peer_id peer; /* under which `to` knows the sender */
    unsigned losses;
    nanoseconds last_arrival;
    nanoseconds busy_until; /* when all that is in its queue will have left */
    nanoseconds heard_at;   /* when `to` last received a message */
} pipe_end;

typedef struct connection {
    link *link;
    pipe_end up, down; /* to the listener, and back */
    nanoseconds closed_at;
} connection;

typedef struct delivery {
    const connection *through;
    pipe_end *end;
    nanoseconds arrives_at;
    packet message;
} delivery;

typedef struct gap {
    const process *from, *to;
    nanoseconds until;
} gap;

typedef struct throttle {
    const process *slow;
    uint64_t bytes_per_second;
    nanoseconds until;
} throttle;

/* A request in the queue of a slow connection. */
typedef struct queued {
    const pipe_end *end;
    uint64_t name;
    nanoseconds leaves_at;
} queued;

typedef struct straggler {
    const connection *through;
    pipe_end *end;
    packet message;
} straggler;

static struct fabric {
    weather weather;
    bool was_rough;
    buffer_pool *pool; /* keeps nothing, so that AddressSanitizer knows each frame's bounds */
    LIST(node *) nodes;
    LIST(link *) links;
    LIST(connection *) connections;
    LIST(gap) gaps;
    LIST(throttle) throttles;
    LIST(queued) queued;
    LIST(straggler) stragglers;
} fabric;

void fabric_begin(weather at_first)
{
    fabric = (struct fabric){.weather = at_first,
                             .was_rough = at_first.drops + at_first.delays >= 10,
                             .pool = buffer_pool_new(0)};
    must(fabric.pool != NULL);
}

void fabric_end(void)
{
    EACH (one, &fabric.links) {
        EACH (message, &(*one)->waiting)
            packet_drop(message);
        free((*one)->waiting.items);
    }
    EACH (one, &fabric.stragglers)
        packet_drop(&one->message);
    free(fabric.stragglers.items);
    free(fabric.nodes.items);
    free(fabric.links.items);
    free(fabric.connections.items);
    free(fabric.gaps.items);
    free(fabric.throttles.items);
    free(fabric.queued.items);
    buffer_pool_free(fabric.pool);
}

void fabric_heal(void)
{
    fabric.weather = (weather){.latency = fabric.weather.latency};
}

bool weather_explains(const char *eviction)
{
    return fabric.was_rough && strstr(eviction, "cannot reach");
}

void fabric_sever(const process *one, const process *other, nanoseconds until)
{
    trace(one, "CANNOT REACH %s", other->name);
    must(list_push(&fabric.gaps, ((gap){one, other, until})));
    must(list_push(&fabric.gaps, ((gap){other, one, until})));
}

void fabric_deafen(const process *listener, const process *speaker, nanoseconds until)
{
    trace(listener, "CANNOT HEAR %s", speaker->name);
    must(list_push(&fabric.gaps, ((gap){speaker, listener, until})));
}

void fabric_mend(void)
{
    fabric.gaps.count = 0;
}

void fabric_throttle(const process *slow, uint64_t bytes_per_second, nanoseconds until)
{
    trace(slow, "IS SLOWED to %" PRIu64 " bytes a second for %.3f s", bytes_per_second,
          to_seconds(until - world_now()));
    must(list_push(&fabric.throttles, ((throttle){slow, bytes_per_second, until})));
}

process *fabric_pick_process(void)
{
    size_t first = random_below(fabric.nodes.count + 1);
    for (size_t i = 0; i < fabric.nodes.count; i++) {
        const node *one = fabric.nodes.items[(first + i) % fabric.nodes.count];
        if (!one->closed)
            return one->owner;
    }
    return NULL;
}

static bool is_cut(const process *from, const process *to)
{
    EACH (one, &fabric.gaps)
        if (one->from == from && one->to == to && one->until > world_now())
            return true;
    return MAX(from->cut_until, to->cut_until) > world_now();
}

void node_open(node *self)
{
    must(list_push(&fabric.nodes, self));
}

static slice copy_of(slice original)
{
    slice copy = slice_copy(fabric.pool, original.data, original.size);
    must(copy.owner != NULL);
    world_digest(copy.data, copy.size);
    return copy;
}

static void arrive(void *subject)
{
    delivery *one = subject;
    node *to = one->end->to;
    bool message = one->message.event == PACKET_MESSAGE;
    if (!to->closed && !(message && one->arrives_at > one->through->closed_at)) {
        if (message && world_traces)
            trace(to->owner, "<- %s: %s", one->end->from->owner->name,
                  describe_packet(&one->message));
        if (one->message.event == PACKET_CLOSED)
            trace(to->owner, "has lost its connection with %s", one->end->from->owner->name);
        if (message)
            one->end->heard_at = world_now();
        to->receive(to->subject, &one->message);
    }
    packet_drop(&one->message);
    free(one);
}

static void deliver(const connection *through, pipe_end *end, packet message, nanoseconds delay)
{
    delivery *one = malloc(sizeof *one);
    must(one != NULL);
    *one = (delivery){through, end, world_now() + delay, packet_hold(&message)};
    one->message.peer = end->peer;
    world_after(delay, end->to->owner, arrive, one);
}

void fabric_release_stragglers(void)
{
    nanoseconds within = PICK(3 * fabric.weather.latency, 300 * MILLISECOND);
    EACH (one, &fabric.stragglers) {
        deliver(one->through, one->end, one->message, random_between(0, within));
        packet_drop(&one->message);
    }
    fabric.stragglers.count = 0;
}

/* What a request has in common with its repeats; 0 for any other message. */
static uint64_t name_of(const packet *message)
{
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    must(wire_open(&memory, message, &envelope) == CORF_OK);
    uint64_t name = 0;
    if (envelope->body_case == WIRE__ENVELOPE__BODY_READ)
        name = envelope->read->rpc->id;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_WRITE)
        name = envelope->write->rpc->id;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_REPLICATE)
        name = envelope->replicate->rpc->id;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_REQUEST && message->frame_count > 0)
        name = envelope->request->number * CHANNELS + envelope->request->channel;
    arena_free(&memory);
    return name;
}

static void check_for_repeat(const connection *through, const packet *message)
{
    uint64_t name = name_of(message);
    size_t kept = 0;
    EACH (one, &fabric.queued) {
        if (one->leaves_at <= world_now())
            continue;
        EXPECT(through->up.from->owner,
               one->end != &through->up || one->name != name ||
                   through->down.heard_at == world_now(),
               "it repeats what is still in its own queue: %s", describe_packet(message));
        fabric.queued.items[kept++] = *one;
    }
    fabric.queued.count = kept;
    if (name != 0)
        must(list_push(&fabric.queued, ((queued){&through->up, name, through->up.busy_until})));
}

/* Returns how long the message takes to leave. */
static nanoseconds enqueue(connection *through, pipe_end *end, const packet *message)
{
    size_t bytes = 0;
    for (size_t i = 0; i < message->frame_count; i++)
        bytes += message->frames[i].size;
    nanoseconds begins = end->busy_until = MAX(end->busy_until, world_now());
    EACH (one, &fabric.throttles) {
        nanoseconds ends = begins + (nanoseconds)(bytes * SECOND / one->bytes_per_second);
        if (one->slow == end->from->owner || one->slow == end->to->owner)
            end->busy_until = MAX(end->busy_until, MIN(ends, one->until));
    }
    if (end == &through->up && end->busy_until > world_now())
        check_for_repeat(through, message);
    return end->busy_until - world_now();
}

static void transmit(connection *through, pipe_end *end, const packet *message)
{
    const weather *sky = &fabric.weather;
    nanoseconds now = world_now();
    bool exposed = end->losses < MOST_LOSSES_IN_A_ROW;
    if (is_cut(end->from->owner, end->to->owner) || (exposed && chance(sky->drops))) {
        end->losses++;
        if (world_traces)
            trace(end->from->owner, "-x %s: %s", end->to->owner->name, describe_packet(message));
        return;
    }
    nanoseconds wait = enqueue(through, end, message);
    if (wait == 0 && chance(sky->stragglers))
        must(list_push(&fabric.stragglers, ((straggler){through, end, packet_hold(message)})));
    if (chance(sky->repeats))
        deliver(through, end, *message,
                wait + random_between(0, PICK(4 * sky->latency, longest_delay)));
    if (exposed && chance(sky->delays)) {
        end->losses++;
        deliver(through, end, *message,
                wait + random_between(0, PICK(8 * sky->latency, longest_delay)));
        return;
    }
    end->losses = 0;
    nanoseconds arrival = now + wait + random_between(sky->latency / 2, sky->latency);
    end->last_arrival = MAX(end->last_arrival, arrival);
    deliver(through, end, *message, end->last_arrival - now);
}

static node *listener_at(const char *address)
{
    EACH (one, &fabric.nodes)
        if (!(*one)->closed && strcmp((*one)->address, address) == 0)
            return *one;
    return NULL;
}

static void dial(void *subject)
{
    link *self = subject;
    if (self->dialler->closed || self->hung_up)
        return;
    node *listener = listener_at(self->address);
    /* The kernel accepts for a paused listener, and the handshake ends when that wakes. */
    nanoseconds delay = random_between(20, 200) * MILLISECOND;
    if (listener != NULL)
        delay = MIN(delay, listener->owner->paused_until - world_now());
    if (delay > 0) {
        world_after(delay + fabric.weather.latency, self->dialler->owner, dial, self);
        return;
    }
    connection *made = world_allocate(sizeof *made);
    *made = (connection){
        self,
        {.from = self->dialler, .to = listener, .peer = PEER_ACCEPTED + fabric.connections.count},
        {.from = listener, .to = self->dialler, .peer = self->number},
        NEVER};
    must(list_push(&fabric.connections, made));
    self->connection = made;
    if (self->number == PEER_COORDINATOR) {
        deliver(made, &made->down, (packet){.event = PACKET_ACCEPTED}, 0);
        deliver(made, &made->down, (packet){.event = PACKET_CONNECTED}, 0);
    }
    EACH (message, &self->waiting) {
        transmit(made, &made->up, message);
        packet_drop(message);
    }
    self->waiting.count = 0;

    /* A member has one heartbeat with which to show that it is back, and TCP would not lose it. */
    made->up.losses = MOST_LOSSES_IN_A_ROW;
}

static link *link_for(node *dialler, const packet *sent)
{
    EACH (one, &fabric.links)
        if ((*one)->dialler == dialler && (*one)->number == sent->peer && !(*one)->hung_up)
            return *one;
    link *made = world_allocate(sizeof *made);
    *made = (link){.dialler = dialler, .number = sent->peer};
    TEXT_COPY(made->address, sent->address);
    must(list_push(&fabric.links, made));
    world_after(fabric.weather.latency, dialler->owner, dial, made);
    return made;
}

static void send_packet(node *self, const packet *sent)
{
    packet copy = {.header = copy_of(sent->header), .frame_count = sent->frame_count};
    for (size_t i = 0; i < sent->frame_count; i++)
        copy.frames[i] = copy_of(sent->frames[i]);
    if (sent->peer < PEER_ACCEPTED) {
        link *through = link_for(self, sent);
        if (through->connection != NULL)
            transmit(through->connection, &through->connection->up, &copy);
        else
            must(list_push(&through->waiting, packet_hold(&copy)));
    } else {
        connection *through = fabric.connections.items[sent->peer - PEER_ACCEPTED];
        EXPECT(self->owner, through->up.to == self, "it sends on a connection that is not its own");
        if (through->closed_at > world_now())
            transmit(through, &through->down, &copy);
        else if (self->watches)
            deliver(through, &through->up, (packet){.event = PACKET_CLOSED}, 0);
    }
    packet_drop(&copy);
}

/* The news of a close may overtake the last messages, as the real monitor's does. */
static void close_connection(connection *self)
{
    if (self->closed_at != NEVER)
        return;
    nanoseconds latency = fabric.weather.latency;
    self->closed_at = world_now() + random_between(0, 2 * latency);
    self->link->connection = NULL;
    if (self->up.to->watches)
        deliver(self, &self->up, (packet){.event = PACKET_CLOSED}, random_between(0, 2 * latency));
    if (self->link->number == PEER_COORDINATOR)
        deliver(self, &self->down, (packet){.event = PACKET_CLOSED}, latency);
    world_after(2 * latency + 20 * MILLISECOND, self->up.from->owner, dial, self->link);
}

static void hang_up(const node *self, peer_id number)
{
    EACH (one, &fabric.links) {
        if ((*one)->dialler != self || (*one)->number != number)
            continue;
        (*one)->hung_up = true;
        if ((*one)->connection != NULL)
            close_connection((*one)->connection);
    }
}

static bool is_moving(const pipe_end *end)
{
    return end->busy_until > world_now() && !is_cut(end->from->owner, end->to->owner);
}

static void inquire(const node *self, peer_id peer)
{
    connection *through =
        peer >= PEER_ACCEPTED ? fabric.connections.items[peer - PEER_ACCEPTED] : NULL;
    if (through != NULL && through->closed_at == NEVER && is_moving(&through->up))
        deliver(through, &through->up, (packet){.event = PACKET_MOVING}, 0);
    EACH (one, &fabric.links) {
        through = (*one)->dialler == self && (*one)->number == peer ? (*one)->connection : NULL;
        if (through != NULL && (is_moving(&through->up) || is_moving(&through->down)))
            deliver(through, &through->down, (packet){.event = PACKET_MOVING}, 0);
    }
}

void node_send(node *self, outbox *out)
{
    EACH (sent, &out->packets) {
        if (sent->event == PACKET_CLOSED)
            hang_up(self, sent->peer);
        else if (sent->event == PACKET_INQUIRY)
            inquire(self, sent->peer);
        else if (!self->closed)
            send_packet(self, sent);
    }
    outbox_clear(out);
}

void fabric_unplug(const process *owner)
{
    EACH (one, &fabric.nodes)
        (*one)->closed |= (*one)->owner == owner;
    EACH (one, &fabric.connections)
        if ((*one)->up.from->owner == owner || (*one)->up.to->owner == owner)
            close_connection(*one);
}

void fabric_reset(const process *owner)
{
    EACH (one, &fabric.connections)
        if ((*one)->up.from->owner == owner && chance(60))
            close_connection(*one);
}
