/* Packets as ZeroMQ's multipart messages, without copying large frames. */
#ifndef CORF_COMMON_FRAMES_H
#define CORF_COMMON_FRAMES_H

#include "common/wire.h"

/* Returns 0 or an errno; EHOSTUNREACH when an accepted peer has gone. Never blocks. */
int frames_send(void *socket, const packet *sent);

/* The connection that a message has come over. */
typedef struct origin {
    int descriptor; /* -1 if it has none */
    uint64_t stamp; /* of an accepted one: what the gate gave its handshake, or 0 */
} origin;

/* With `routed`, the socket is a ROUTER, and the packet's peer is set to the connection's. False
 * when nothing has arrived. What cannot be used gives PACKET_NOISE. */
bool frames_receive(void *socket, bool routed, buffer_pool *pool, packet *received, origin *from);

#endif
