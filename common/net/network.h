/* A process's connections: one listener and any number of dialled links, over whichever transport
 * reaches each peer.
 *
 * Messages on a connection arrive in order or not at all. A network is used by one thread at a
 * time, except for network_wake() and network_descriptor(), which any thread may call. */
#pragma once

#include <pthread.h>

#include "common/auth/security.h"
#include "common/base/clock.h"
#include "common/naming/address.h"
#include "common/protocol/wire.h"

typedef struct network network;

/* With a secret, messages come only from those who have it. Without one, they come only from the
 * same user, unless the settings are `insecure`. A coordinator with other security settings seems
 * to answer with a refusal, of CORF_DENIED. */
corf_status network_new(buffer_pool *pool, const security *settings, network **result);

/* Gives what has been sent over TCP up to `linger` to leave. Takes NULL. */
void network_free(network *net, nanoseconds linger);

/* Port 0 picks a free one, and `where` then tells which. With `watch`, an accepted connection that
 * ends is reported as PACKET_CLOSED. */
corf_status network_listen(network *net, endpoint *where, bool watch);

/* Sends all that the outbox holds, dialling as needed. Never blocks, not even for a name. Call
 * network_receive() afterwards: sending may swallow the signal of an arrival. */
void network_send(network *net, outbox *out);

/* Gives room for the first frame of a message to an accepted peer, which then crosses without a
 * copy. It has no owner if there is no such room now. The peer can change these bytes at any time,
 * so nothing else may depend on them, and it must have called network_borrow(). */
slice network_lend(network *net, peer_id peer, size_t size);

/* Trusts the peers that it dials from now on not to change a first frame after sending it. */
void network_borrow(network *net);

/* Gives the first address of a dialled peer, which must have answered. It looks no name up. */
endpoint network_locate(const network *net, peer_id peer);

/* Gives the next message, or an event of a connection, for the caller to drop. False when there is
 * none now. */
bool network_receive(network *net, packet *received);

/* Waits until something may have arrived, a wake-up, a signal or the deadline: it spins for a
 * moment if that has been paying, and then sleeps. Meanwhile it releases `lock`, unless that is
 * NULL, and other threads may send and receive. Call network_receive() afterwards. */
void network_wait(network *net, nanoseconds deadline, pthread_mutex_t *lock);

/* If answers have been coming within microseconds, spins for that long. True if something may have
 * arrived, which spares a wait. Call network_receive() then. */
bool network_spin(network *net);

/* Takes note of what made the descriptor readable, without waiting. */
void network_check(network *net);

/* Ends the present or the next wait. Safe in a signal handler. */
void network_wake(network *net);

/* Once network_receive() has given false, readable when network_wait() would return at once. */
int network_descriptor(const network *net);
