/* A way to carry packets. network.c has the list of them, and network.h the meaning of each call.
 */
#ifndef CORF_COMMON_TRANSPORT_H
#define CORF_COMMON_TRANSPORT_H

#include "common/clock.h"
#include "common/resolver.h"
#include "common/trust.h"
#include "common/wire.h"

typedef struct transport transport;

struct transport {
    corf_status (*listen)(transport *self, endpoint *at, bool watch);

    /* False leaves the packet to the next transport. The answer for a peer stays the same until a
     * hang-up or the end of a connection, which keeps a connection's packets in order. */
    bool (*send)(transport *self, const packet *sent);
    void (*hang_up)(transport *self, peer_id peer);

    /* Takes a PACKET_INQUIRY. NULL if messages cannot be slow to cross. */
    void (*inquire)(transport *self, peer_id peer);

    /* False when there is nothing now. The next arrival is then signalled. */
    bool (*receive)(transport *self, packet *received);

    /* NULL if arrivals show only through signals. Otherwise it tells whether there may be one, and
     * while the network says that it will look `again`, none need be signalled. */
    bool (*look)(transport *self, bool again);

    void (*free)(transport *self, nanoseconds linger);
};

/* A transport adds its descriptors to `epoll`, each with a pointer to an atomic_bool. Any thread
 * sets that when the descriptor is readable: it is the signal. It is sent packets only for dialled
 * peers that `names` has admitted. */
typedef corf_status transport_open(buffer_pool *pool, const trust *given, resolver *names,
                                   int epoll, transport **made);

/* ZeroMQ over TCP. It takes every packet. */
transport_open transport_tcp;

/* Shared memory, between processes of one user on one host. The coordinator is left to TCP. */
transport_open transport_shm;

#endif
