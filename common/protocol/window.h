/* The sending window of one connection: flow control and go-back-N retransmission. Reads and
 * writes, replication, the journal and the streams between trainers all use it. Their owners keep
 * the messages, and the window says when to send them. It does no I/O.
 *
 * A timer never repeats a message, because on a slow link the first one may still be in a queue.
 * When the oldest message is overdue, the owner sends a probe, which is small and queues behind it.
 * The owner goes back only when the receiver says that something is missing.
 *
 * With each probe the transport is asked whether the connection is moving. That counts as a sign of
 * life, like any answer, and it lets the transport replace a connection that has been dropped. */
#pragma once

#include "common/protocol/wire.h"

typedef struct window_limits {
    size_t messages, bytes; /* in flight; the last message may take it past `bytes` */
    nanoseconds patience;   /* how long a message may go unanswered before the first probe */
} window_limits;

/* A zeroed one is empty. */
typedef struct window {
    size_t messages, bytes; /* in flight */
    uint32_t transmission;  /* how often it has gone back; replies echo this */
    uint32_t probes;        /* how many have been sent, and so the serial of the last */
    uint32_t silence;       /* how many have been sent since the last sign of life */
    uint32_t draining;      /* not 0: nothing is sent until the probe of this serial is answered */
    uint32_t backoff;       /* how often the wait between repeats has been doubled */
    nanoseconds probe_at, repeat_at;
} window;

static inline bool window_has_room(const window *self, const window_limits *limits)
{
    return self->messages < limits->messages && self->bytes < limits->bytes && self->draining == 0;
}

/* Whether an answer is expected. Only then does `probe_at` mean anything. */
static inline bool window_is_waiting(const window *self)
{
    return self->messages > 0 || self->draining != 0;
}

/* Counts a message that is being sent. Returns its mark, for window_has_lost(). */
uint32_t window_add(window *self, const window_limits *limits, size_t bytes, nanoseconds now);

/* Subtracts messages that have been answered or cancelled. */
void window_remove(window *self, size_t messages, size_t bytes);

/* Restarts the timers. Call it only when the oldest message has been answered: answers to later
 * ones must not put off its probe. */
void window_advance(window *self, const window_limits *limits, nanoseconds now);

/* Notes a sign of life: the receiver has answered something, or its connection is moving. */
static inline void window_hear(window *self)
{
    self->silence = 0;
}

/* Counts a probe, which the owner sends next, and asks the transport about the connection. */
void window_probe(window *self, const window_limits *limits, outbox *out, peer_id peer,
                  nanoseconds now);

/* The same, and sends a shard the probe. `route` has the peer and any address; `position` is how
 * far the coordinator has sent the journal, or 0 from anyone else. */
void window_probe_shard(window *self, const window_limits *limits, outbox *out, uint64_t server,
                        uint64_t position, packet route, nanoseconds now);

/* Whether a shard's reply answers a probe. If so, the window takes note of it. */
bool window_take_probe_reply(window *self, const Wire__Reply *reply);

/* Whether such a reply shows that an unanswered request will stay so: it was sent before the probe,
 * and the shard does not list it among those that it holds. */
bool window_has_lost(const window *self, const Wire__Reply *reply, const packet *received,
                     uint64_t id, uint32_t mark);

/* Whether a loss may be repaired now. Each yes doubles the wait for the next, until the window
 * advances. After a no, a later probe shows the loss again. */
bool window_may_repeat(window *self, const window_limits *limits, nanoseconds now);

/* Empties the window, for the owner to send again from its oldest message on. */
void window_go_back(window *self);

/* Call it after removing messages that may still be in a queue, to send them in another form. The
 * window stays shut until they have left the connection, so that such queues cannot pile up. */
void window_drain(window *self, nanoseconds now);
