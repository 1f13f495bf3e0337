/* Checks peer credentials: without a secret, a listener takes messages only from processes of its
 * own user.
 *
 * ZeroMQ tells a message's descriptor, but the connection may have closed since, and the descriptor
 * may now be that of a caller who is welcome. So the connections that close are counted, and each
 * handshake is stamped with the count. If a descriptor has not closed since a message's stamp, it
 * is still that message's connection. */
#pragma once

#include "common/naming/address.h"
#include "common/protocol/wire.h"

typedef struct caller {
    uint64_t closed; /* the count when a connection with this descriptor last closed */
    peer_id peer;    /* the last connection that has been admitted with it */
    uint64_t stamp;  /* of that connection */
} caller;

/* A zeroed filter is ready. It belongs to one thread. */
typedef struct same_user_filter {
    uint64_t closings;
    uint64_t forgotten;   /* the last closing that there was no memory to note */
    LIST(caller) callers; /* by descriptor */
} same_user_filter;

void same_user_free(same_user_filter *self);

void same_user_note_closing(same_user_filter *self, int descriptor);

/* A caller can choose its own peer id, even a closed connection's, so the stamp counts too. */
static inline bool same_user_is_admitted(const same_user_filter *self, peer_id peer, int descriptor,
                                         uint64_t stamp)
{
    return (size_t)descriptor < self->callers.count &&
           self->callers.items[descriptor].peer == peer &&
           self->callers.items[descriptor].stamp == stamp;
}

/* Fails with CORF_DENIED for an accepted connection of another user. Its other failures are those
 * of tcp_owner_find(). The error message is for the caller to read. */
corf_status same_user_check_caller(int descriptor);

/* Admits a caller that has passed that check, unless its descriptor has closed since its `stamp`.
 * All closings up to the end of the check must have been noted. */
bool same_user_admit(same_user_filter *self, peer_id peer, int descriptor, uint64_t stamp);

/* Fails with CORF_DENIED if a dialled connection leads to a process of another user than root, who
 * may be forwarding a container's port. */
corf_status same_user_check_listener(int descriptor);
