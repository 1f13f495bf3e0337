/* The sending window of one connection. Reads and writes, relays, the journal and letters between
 * trainers all use it. Their owners keep the messages; the window says when to send them. No I/O.
 *
 * A timer never repeats a message, since on a slow link the first copy may still be in a queue.
 * When the oldest message is overdue, the owner sends a probe, which is small and queues behind it.
 * Only the receiver's word that something is missing makes the owner go back.
 *
 * With each probe the transport is asked whether the connection is moving. That counts as a sign of
 * life, like any answer, and it lets the transport replace a connection that has been dropped. */
#ifndef CORF_COMMON_WINDOW_H
#define CORF_COMMON_WINDOW_H

#include "common/wire.h"

typedef struct window_limits {
    size_t messages, bytes; /* in flight; the last message may take it past `bytes` */
    nanoseconds patience;   /* until the first probe */
} window_limits;

/* A zeroed one is empty. */
typedef struct window {
    size_t messages, bytes; /* in flight */
    uint32_t round;         /* how often it has gone back */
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

/* Whether it expects an answer, so that `probe_at` counts. */
static inline bool window_is_waiting(const window *self)
{
    return self->messages > 0 || self->draining != 0;
}

/* Counts a message that is being sent. Returns its mark, for window_has_lost(). */
uint32_t window_add(window *self, const window_limits *limits, size_t bytes, nanoseconds now);

/* Counts off messages that have been answered or cancelled. */
void window_remove(window *self, size_t messages, size_t bytes);

/* The oldest message has been answered. Answers to later ones must not put its probe off. */
void window_advance(window *self, const window_limits *limits, nanoseconds now);

/* The receiver has answered something, or its connection is moving. */
static inline void window_hear(window *self)
{
    self->silence = 0;
}

/* Counts a probe, which the owner sends next, and asks the transport about the connection. */
void window_probe(window *self, const window_limits *limits, outbox *out, peer_id peer,
                  nanoseconds now);

/* The same, and sends a shard the probe. `to` has the peer and any address; `position` is how far
 * the coordinator has sent the journal, or 0 from anyone else. */
void window_probe_shard(window *self, const window_limits *limits, outbox *out, uint64_t server,
                        uint64_t position, packet to, nanoseconds now);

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

/* Messages that may still be in a queue have been removed, and will be sent in another form. The
 * window stays shut until they have left the connection, so that such queues cannot pile up. */
void window_drain(window *self, nanoseconds now);

#endif
