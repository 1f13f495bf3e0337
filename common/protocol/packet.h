/* What passes between protocol logic and the network: a multipart message, or an event of a
 * connection. A packet holds references to its bytes, so it is queued and repeated without
 * copying. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/list.h"

enum { MAX_FRAMES = 3 }; /* after the header */

/* Names a connection. A process numbers those that it dials itself, from 0. The transport numbers
 * those that it accepts, from PEER_ACCEPTED. */
typedef uint64_t peer_id;
#define PEER_COORDINATOR ((peer_id)0)
#define PEER_ACCEPTED ((peer_id)1 << 32)

typedef enum packet_event {
    PACKET_MESSAGE,
    PACKET_RESOLVING,  /* A dialled name is being looked up for the first time. */
    PACKET_RESOLVED,   /* The name has an address. */
    PACKET_UNRESOLVED, /* The name has none. */
    PACKET_ACCEPTED,   /* Something has accepted a dialled connection. */
    PACKET_CONNECTED,  /* It has also completed the transport's handshake. */
    PACKET_CLOSED,     /* The connection has ended. Outgoing: hang up, and free the peer's id. */
    PACKET_NOISE,      /* What arrived was of no use, and there may be more. */
    PACKET_INQUIRY,    /* Outgoing: asks for PACKET_MOVING. If nothing moves, nothing comes. */
    PACKET_MOVING,     /* Part of a message has crossed since the inquiry before the last. */
} packet_event;

/* A packet owns its slices. Frames are aligned to 8 bytes. */
typedef struct packet {
    packet_event event;
    peer_id peer;
    const char *address; /* outgoing: where to dial `peer` if that is still to do */
    slice header;
    slice frames[MAX_FRAMES];
    size_t frame_count; /* incoming: MAX_FRAMES + 1 when there were too many */
} packet;

/* Returns a copy with references of its own. */
packet packet_hold(const packet *self);
void packet_drop(packet *self);

/* A queue that owns its packets. A zeroed one is empty. */
typedef LIST(packet) packet_list;

/* Appends a copy with references of its own. False when memory is out. */
bool packet_list_add(packet_list *list, const packet *item);

/* Appends an event. It is lost when memory is out, so a time-out must be able to stand in for
 * it. */
void packet_list_notify(packet_list *list, packet_event event, peer_id peer);

/* Moves the oldest packet to `item`. False if there is none. */
bool packet_list_pop(packet_list *list, packet *item);

/* Both drop every packet, and leave the list empty. The second also frees its memory. */
void packet_list_clear(packet_list *list);
void packet_list_free(packet_list *list);
