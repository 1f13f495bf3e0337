#include "server/state.h"

/* A sender repeats what goes unanswered, so parked requests may be dropped. */
enum { MOST_PARKED = 65536, MOST_PARKED_BYTES = 256 << 20 };
static const nanoseconds longest_parked = 10 * SECOND;

corf_status shard_new(outbox *out, uint32_t worker, const char *coordinator, shard **made)
{
    shard *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->out = out;
    self->worker = worker;
    self->coordinator = coordinator;
    *made = self;
    return CORF_OK;
}

void shard_free(shard *self)
{
    if (self == NULL)
        return;
    EACH (one, &self->parked)
        packet_drop(&one->request);
    while (self->writers.count > 0)
        writers_retire(self, self->writers.items[self->writers.count - 1].incarnation);
    EACH (table, &self->tables)
        free(*table);
    if (self->store != NULL)
        store_free(self->store);
    free(self->parked.items);
    free(self->writers.items);
    free(self->tables.items);
    free(self->owned);
    free(self);
}

static size_t size_of(const packet *request)
{
    size_t size = request->header.size;
    for (size_t i = 0; i < request->frame_count; i++)
        size += request->frames[i].size;
    return size;
}

static void park(shard *self, const packet *request, uint64_t position, nanoseconds now)
{
    if (self->parked.count == MOST_PARKED || self->parked_bytes > MOST_PARKED_BYTES ||
        !list_room(&self->parked, 1))
        return;
    self->parked.items[self->parked.count++] = (parked){packet_hold(request), position, now};
    self->parked_bytes += size_of(request);
}

static corf_status perform(shard *self, const Wire__Envelope *envelope, const Wire__Ticket *ticket,
                           const packet *request, Wire__Reply *reply, packet *answer)
{
    TRY(failure_raise(&self->broken));
    if (envelope->to != self->out->incarnation)
        return fail(CORF_RESTARTED, "another server has taken its address");
    parcel opened;
    TRY(parcel_open(self, envelope, ticket, request, &opened));
    if (envelope->body_case == WIRE__ENVELOPE__BODY_READ)
        return shard_read(self, envelope->read, &opened, reply, answer);
    return shard_write(self, envelope->write, &opened, reply);
}

static void serve(shard *self, const Wire__Envelope *envelope, const Wire__Ticket *ticket,
                  const packet *request)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = ticket->id;
    reply.round = ticket->round;
    packet answer = {.peer = request->peer};
    corf_status status = perform(self, envelope, ticket, request, &reply, &answer);
    Wire__Refusal refusal = wire_refusal(status);
    if (status != CORF_OK) {
        reply.refusal = &refusal;
        packet_drop(&answer);
    }
    outbox_send(self->out, &ENVELOPE(REPLY, reply, &reply), answer);
    packet_drop(&answer);
}

static corf_status take_request(shard *self, arena *memory, const packet *request, nanoseconds now)
{
    const Wire__Envelope *envelope;
    TRY(wire_open(memory, request, &envelope));
    const Wire__Ticket *ticket;
    if (envelope->body_case == WIRE__ENVELOPE__BODY_READ)
        ticket = envelope->read->ticket;
    else if (envelope->body_case == WIRE__ENVELOPE__BODY_WRITE)
        ticket = envelope->write->ticket;
    else
        return fail(CORF_INVALID, "this address is a corf-server's, which takes only reads and "
                                  "writes; give the address of corf-coordinator");
    if (ticket == NULL)
        return fail(CORF_INVALID, "malformed message: a read or a write has no ticket");

    bool early = ticket->position > self->position && self->broken.status == CORF_OK;
    if (early && envelope->to == self->out->incarnation)
        park(self, request, ticket->position, now);
    else
        serve(self, envelope, ticket, request);
    return CORF_OK;
}

static void receive_request(shard *self, const packet *request, nanoseconds now)
{
    arena memory;
    arena_init(&memory);
    corf_status status = take_request(self, &memory, request, now);
    if (status != CORF_OK)
        outbox_refuse(self->out, request->peer, status);
    arena_free(&memory);
}

static void unpark(shard *self, nanoseconds now)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->parked.count; i++) {
        parked one = self->parked.items[i];
        bool due = one.position <= self->position;
        if (!due && now - one.since < longest_parked) {
            self->parked.items[kept++] = one;
            continue;
        }
        if (due)
            receive_request(self, &one.request, now);
        self->parked_bytes -= size_of(&one.request);
        packet_drop(&one.request);
    }
    self->parked.count = kept;
}

static void receive_record(shard *self, const packet *received, nanoseconds now)
{
    arena memory;
    arena_init(&memory);
    const Wire__Envelope *envelope;
    if (wire_open(&memory, received, &envelope) == CORF_OK &&
        envelope->body_case == WIRE__ENVELOPE__BODY_RECORD) {
        shard_follow(self, envelope->record, now);
        unpark(self, now);
    }
    arena_free(&memory);
}

void shard_receive(shard *self, const packet *received, nanoseconds now)
{
    if (received->event == PACKET_CONNECTED)
        shard_report(self, true, now);
    if (received->event != PACKET_MESSAGE)
        return;
    if (received->peer == PEER_COORDINATOR)
        receive_record(self, received, now);
    else
        receive_request(self, received, now);
}

nanoseconds shard_tick(shard *self, nanoseconds now)
{
    if (now >= self->report_at) {
        shard_report(self, false, now);
        unpark(self, now);
    }
    return self->report_at;
}
