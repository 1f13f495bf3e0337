/* The simulated network. It has the connections and the news of common/net/network.h, but also
 * loses, repeats, delays and reorders the messages of a connection that stays open. */
#pragma once

#include "common/protocol/wire.h"
#include "tests/sim/world.h"

/* In per cent of the messages, but for `latency`. */
typedef struct weather {
    unsigned drops, repeats, delays;
    unsigned stragglers; /* come a second time, at the next fabric_release_stragglers() */
    nanoseconds latency;
} weather;

/* What a `network` is to a real process. Keep it in world_allocate()'s memory. */
typedef struct node {
    process *owner;
    void (*receive)(void *subject, const packet *received);
    void *subject;
    char address[32]; /* where it listens; may be empty */
    bool watches;     /* is told when an accepted connection closes */
    bool closed;
} node;

void fabric_begin(weather at_first);
void fabric_end(void);

/* From now on, messages arrive once and in order. */
void fabric_heal(void);

/* What these two send each other is lost until then, or until fabric_mend(). */
void fabric_sever(const process *one, const process *other, nanoseconds until);
void fabric_mend(void);

/* The same, in one direction. */
void fabric_deafen(const process *listener, const process *speaker, nanoseconds until);

/* Until then, each connection of that process carries so many bytes of frames a second. Headers
 * take no time, but wait their turn. Whoever repeats a request that is still in such a queue,
 * without having been told to, fails the run. */
void fabric_throttle(const process *slow, uint64_t bytes_per_second, nanoseconds until);

/* The owner of some open node, or NULL. */
process *fabric_pick_process(void);

void fabric_release_stragglers(void);

/* Whether an eviction is for a link that has failed, and so much is lost that one may seem to. */
bool weather_explains(const char *eviction);

void node_open(node *self);
void node_send(node *self, outbox *out);

/* Closes every node of a process. What it has sent last may or may not arrive. */
void fabric_unplug(const process *owner);

/* Resets some of the connections that a process has dialled. They are made again. */
void fabric_reset(const process *owner);
