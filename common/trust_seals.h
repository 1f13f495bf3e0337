/* Authentication without encryption. The two ends of a connection each choose a random number,
 * and from these and the secret derive a key. Every header then ends in a count and a tag under
 * that key, so nothing that was recorded is of use, on that connection or on another.
 *
 * Keys and values are not covered, which is why this costs next to nothing. It keeps out whoever
 * can connect or eavesdrop, and not someone who can alter packets in flight. No I/O. */
#ifndef CORF_COMMON_TRUST_SEALS_H
#define CORF_COMMON_TRUST_SEALS_H

#include "common/secret.h"
#include "common/wire.h"

typedef struct seals seals;

/* Puts a packet on its peer's connection, or loses it. */
typedef void seals_transmit(void *context, const packet *sent);

/* NULL when memory is out. */
seals *seals_new(const secret *from, buffer_pool *pool, seals_transmit *transmit, void *context);

/* Takes NULL. */
void seals_free(seals *self);

/* Seals and transmits a packet, or holds it until a dialled peer has proved itself. */
void seals_send(seals *self, const packet *sent);

/* True if the packet is a genuine message, whose seal is then taken off. An accepted connection's
 * `descriptor` tells when an earlier one has closed. */
bool seals_receive(seals *self, packet *received, int descriptor);

/* For a dialled peer whose connection has ended. Drops what is held for it. Takes NULL. */
void seals_forget(seals *self, peer_id peer);

#endif
