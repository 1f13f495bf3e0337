/* The interface of a transport, which is one way to carry packets. common/net/network.c has the
 * list of transports, and network.h explains what each call means. */
#pragma once

#include "common/auth/security.h"
#include "common/transport/resolver.h"

typedef struct transport transport;

struct transport {
    corf_status (*listen)(transport *self, endpoint *where, bool watch);

    /* False leaves the packet to the next transport. The answer for a peer stays the same until a
     * hang-up or the end of a connection, which keeps a connection's packets in order. */
    bool (*send)(transport *self, const packet *outgoing);
    void (*hang_up)(transport *self, peer_id peer);

    /* It is NULL if the transport has no memory of its own for frames. */
    slice (*lend)(transport *self, peer_id peer, size_t size);

    /* Takes a PACKET_INQUIRY. It is NULL if messages cannot be slow to cross. */
    void (*inquire)(transport *self, peer_id peer);

    /* False when there is nothing now. The next arrival is then signalled. */
    bool (*receive)(transport *self, packet *received);

    /* Tells, without a system call, whether something may have arrived. While the network says that
     * it will poll `again`, no arrival need be signalled. It is NULL if arrivals show only through
     * signals. */
    bool (*poll)(transport *self, bool again);

    void (*free)(transport *self, nanoseconds linger);

    bool borrows; /* set by network_borrow() */
};

/* A transport adds its descriptors to `epoll`, each with a pointer to an atomic_bool. Any thread
 * sets that when the descriptor is readable, which is the signal. A transport is sent packets only
 * for those dialled peers that `names` has admitted. */
typedef corf_status transport_open(buffer_pool *pool, const security *settings, resolver *names,
                                   int epoll, transport **result);
