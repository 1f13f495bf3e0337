/* An asynchronous resolver, with a cache, for a network's dialled peers. A name is looked up in the
 * background, and the packets for its peer wait here meanwhile, so no call of a network blocks. One
 * thread at a time may use it. */
#pragma once

#include "common/naming/address.h"
#include "common/protocol/wire.h"

typedef struct resolver resolver;

/* It rings the eventfd `bell` when there is something to collect. NULL when memory is out. */
resolver *resolver_new(int bell);

/* Does not wait for the look-ups that are running. Takes NULL. */
void resolver_free(resolver *self);

/* True if the packet's peer has an address. If not, the packet is kept until it has one, or is lost
 * if its name does not resolve. */
bool resolver_admit(resolver *self, const packet *outgoing);

/* Gives the addresses of an admitted peer, of which there is at least one. `*edition` rises when
 * they change. */
const endpoints *resolver_find(const resolver *self, peer_id peer, unsigned *edition);

/* Looks an admitted peer's name up again; the old addresses hold meanwhile. If they change,
 * `outgoing` is released to be sent once more. */
void resolver_refresh(resolver *self, const packet *outgoing);

/* Drops the peer's addresses and packets, so that its id can be given to another. */
void resolver_forget(resolver *self, peer_id peer);

/* Posts the packets that look-ups have released. True if `*event` has been set, to
 * PACKET_RESOLVING, PACKET_RESOLVED or PACKET_UNRESOLVED; there may then be more. */
bool resolver_collect(resolver *self, outbox *released, packet *event);
