/* Converts between packets and ZeroMQ's multipart messages. Large frames are not copied.
 *
 * CURVE authenticates each part by itself, and does not notice a missing one. So a small encrypted
 * message is a bundle, which is one part. Any other is bracketed: it opens with a serial, and
 * closes with that plus the number of parts in between. The one exception is an empty message, with
 * which a listener greets its callers. */
#pragma once

#include "common/protocol/packet.h"

enum { MOST_BUNDLED_BYTES = 16 << 10 };

/* How a socket keeps the parts of its messages together. Zeroed, it is for one without CURVE. */
typedef struct framing {
    bool is_encrypted;
    bool sends_bundles; /* if it is encrypted */
    uint64_t bracket_serial;
} framing;

/* Returns 0 or an errno, which is EHOSTUNREACH when an accepted peer has gone. It never blocks. */
int frames_send(void *socket, const packet *outgoing, framing *form);

/* The connection that a message has come over. */
typedef struct frames_origin {
    int descriptor; /* -1 if it has none */
    uint64_t stamp; /* what the ZAP handler gave the handshake of an accepted one, or 0 */
} frames_origin;

/* With `routed`, the socket is a ROUTER, and the packet's peer is set to the connection's. False
 * when nothing has arrived. What cannot be used gives PACKET_NOISE. */
bool frames_receive(void *socket, bool routed, bool encrypted, buffer_pool *pool, packet *received,
                    frames_origin *origin);
