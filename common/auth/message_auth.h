/* Authentication without encryption, for --no-encrypt. It is a challenge and response under a
 * pre-shared key: each end of a connection chooses a nonce, and the two derive session keys from
 * those and the secret. Every message then carries a counter and a MAC, so it is accepted at most
 * once, in order, and only in the session for which it was made.
 *
 * The MAC always covers the header and the number and sizes of the frames. It covers their contents
 * only on a link to the coordinator, where they hold the map and the directory. On other links they
 * hold keys and rows, which would cost nearly as much to authenticate as to encrypt, so someone who
 * can alter packets in flight can change those. docs/security.md has the whole protocol.
 *
 * This module does no I/O, and belongs to one thread. */
#pragma once

#include "common/auth/secret.h"
#include "common/protocol/wire.h"

typedef struct message_auth message_auth;

/* Puts a packet on its peer's connection, or loses it. It must not call back into this module. */
typedef void message_auth_transmit(void *context, const packet *sent);

/* Returns NULL when memory is out. */
message_auth *message_auth_new(const secret *job_secret, buffer_pool *pool,
                               message_auth_transmit *transmit, void *context);

/* Takes NULL. */
void message_auth_free(message_auth *self);

/* Transmits a packet with its MAC. If the peer has yet to prove that it has the secret, the packet
 * waits for a dialled peer, and is lost for an accepted one. */
void message_auth_send(message_auth *self, const packet *sent);

/* Returns whether the packet is an authentic message, and if so trims its header to what the peer
 * gave. For an accepted connection, `descriptor` and the ZAP handler's `stamp` tell which earlier
 * connection has closed. */
bool message_auth_receive(message_auth *self, packet *received, int descriptor, uint64_t stamp);

/* Ends the session with a peer, and drops the packets that wait for it. Takes NULL. */
void message_auth_forget(message_auth *self, peer_id peer);
