/* Converts between packets and ZeroMQ's multipart messages. Large frames are not copied.
 *
 * CURVE authenticates each part by itself, and does not notice a missing one. So an encrypted
 * message is bracketed: it opens with a serial, and closes with that plus the number of parts in
 * between. The one exception is an empty message, with which a listener greets its callers. */
#pragma once

#include "common/protocol/packet.h"

/* Returns 0 or an errno, which is EHOSTUNREACH when an accepted peer has gone. It never blocks.
 * `bracket_serial` is NULL, or is used and advanced. */
int frames_send(void *socket, const packet *outgoing, uint64_t *bracket_serial);

/* The connection that a message has come over. */
typedef struct frames_origin {
    int descriptor; /* -1 if it has none */
    uint64_t stamp; /* what the ZAP handler gave the handshake of an accepted one, or 0 */
} frames_origin;

/* With `routed`, the socket is a ROUTER, and the packet's peer is set to the connection's. False
 * when nothing has arrived. What cannot be used gives PACKET_NOISE. */
bool frames_receive(void *socket, bool routed, bool bracketed, buffer_pool *pool, packet *received,
                    frames_origin *origin);
