/* Without a secret, a listener takes messages only from processes of its own user.
 *
 * ZeroMQ tells a message's descriptor, but the connection may have closed since, and the descriptor
 * may now be that of a caller who is welcome. So the connections that close are counted, and each
 * handshake is stamped with the count. If a descriptor has not closed since a message's stamp, it
 * is still that message's connection. */
#ifndef CORF_COMMON_TRUST_USERS_H
#define CORF_COMMON_TRUST_USERS_H

#include "common/address.h"
#include "common/wire.h"

typedef struct caller {
    uint64_t closed; /* the count when a connection with this descriptor last closed */
    peer_id peer;    /* the last that has been admitted with it */
} caller;

/* A zeroed one is ready. */
typedef struct users {
    uint64_t closings;
    uint64_t forgotten;   /* the last closing that there was no memory to note */
    LIST(caller) callers; /* by descriptor */
} users;

void users_free(users *self);

void users_note_closing(users *self, int descriptor);

static inline bool users_have_admitted(const users *self, peer_id peer, int descriptor)
{
    return (size_t)descriptor < self->callers.count && self->callers.items[descriptor].peer == peer;
}

/* Fails with CORF_DENIED for an accepted connection of another user. Its other failures are those
 * of tcp_owner_find(). The sentence is for the caller to read. */
corf_status users_check_caller(int descriptor);

/* Admits a caller that has passed that check, unless its descriptor has closed since its `stamp`.
 * All closings up to the end of the check must have been noted. */
bool users_admit(users *self, peer_id peer, int descriptor, uint64_t stamp);

/* Fails with CORF_DENIED if a dialled connection leads to a process of another user than root, who
 * may be forwarding a container's port. */
corf_status users_check_listener(int descriptor);

#endif
