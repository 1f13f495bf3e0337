#include "common/protocol/window.h"

enum { MOST_BACKOFF = 3 };

/* Probes are counted to measure a silence, so they become no rarer than this. */
static const nanoseconds longest_between_probes = SECOND;

/* Serials wrap around, so this is serial number arithmetic (RFC 1982). */
static bool is_before(uint32_t serial, uint32_t other)
{
    return (int32_t)(serial - other) < 0;
}

uint32_t window_add(window *self, const window_limits *limits, size_t bytes, nanoseconds now)
{
    ASSERT(window_has_room(self, limits));
    if (self->messages == 0 && self->silence == 0)
        self->probe_at = now + limits->patience;
    self->messages++;
    self->bytes += bytes;
    return self->probes;
}

void window_remove(window *self, size_t messages, size_t bytes)
{
    ASSERT(messages <= self->messages && bytes <= self->bytes);
    self->messages -= messages;
    self->bytes -= bytes;
}

void window_advance(window *self, const window_limits *limits, nanoseconds now)
{
    self->silence = self->backoff = 0;
    self->repeat_at = now;
    if (self->draining == 0)
        self->probe_at = now + limits->patience;
}

void window_probe(window *self, const window_limits *limits, outbox *out, peer_id peer,
                  nanoseconds now)
{
    self->probes++;
    self->silence++;
    nanoseconds wait = limits->patience << MIN(self->silence, MOST_BACKOFF);
    self->probe_at = now + MIN(wait, longest_between_probes);
    outbox_inquire(out, peer);
}

/* A probe is an empty read whose header has no id, and has its serial in `transmission`. */
void window_probe_shard(window *self, const window_limits *limits, outbox *out, uint64_t server,
                        uint64_t position, packet route, nanoseconds now)
{
    window_probe(self, limits, out, route.peer, now);
    Wire__RpcHeader rpc = WIRE__RPC_HEADER__INIT;
    rpc.transmission = self->probes;
    rpc.position = position;
    Wire__Read read = WIRE__READ__INIT;
    read.rpc = &rpc;
    read.kind = WIRE__READ__KIND__PROBE;
    Wire__Envelope envelope = ENVELOPE(READ, read, &read);
    envelope.to = server;
    outbox_send(out, &envelope, route);
}

/* A serial that has not been used yet is from an earlier connection with the same peer number. */
static bool answers_probe_after(const window *self, const Wire__Reply *reply, uint32_t serial)
{
    return is_before(serial, reply->transmission) && !is_before(self->probes, reply->transmission);
}

bool window_take_probe_reply(window *self, const Wire__Reply *reply)
{
    if (reply->id != 0)
        return false;
    if (answers_probe_after(self, reply, self->draining - 1))
        self->draining = 0;
    return true;
}

bool window_has_lost(const window *self, const Wire__Reply *reply, const packet *received,
                     uint64_t id, uint32_t mark)
{
    ASSERT(reply->id == 0);
    if (reply->refusal != NULL || !answers_probe_after(self, reply, mark))
        return false;
    const uint64_t *pending_ids = received->frames[0].data;
    for (size_t i = 0; i < received->frames[0].size / sizeof *pending_ids; i++)
        if (pending_ids[i] == id)
            return false;
    return true;
}

bool window_may_repeat(window *self, const window_limits *limits, nanoseconds now)
{
    if (now < self->repeat_at)
        return false;
    self->repeat_at = now + (limits->patience << self->backoff);
    self->backoff = MIN(self->backoff + 1, MOST_BACKOFF);
    return true;
}

void window_go_back(window *self)
{
    self->messages = self->bytes = 0;
    self->transmission++;
}

void window_drain(window *self, nanoseconds now)
{
    self->draining = MAX(self->probes + 1, 1);
    self->probe_at = now;
}
