/* A message from one member to another, of any size, and queues of them. */
#pragma once

#include "common/protocol/wire.h"

/* What a message counts for besides its body, so that bounds in bytes also bound their number. */
enum { MESSAGE_OVERHEAD = 4096 };

typedef struct peer_message {
    struct peer_message *next;
    Wire__PeerHeader header;
    slice body;      /* It is aligned to 8 bytes. If it is another member's, it may be changed. */
    uint64_t sender; /* Its incarnation. */
    uint64_t start;  /* Its position in its stream. */
} peer_message;

/* It owns its messages. A zeroed one is empty. */
typedef struct message_queue {
    peer_message *first, *last;
} message_queue;

/* As in PEER_HEADER(TAGGED, .topic = tag). */
#define PEER_HEADER(KIND, ...)                                                                     \
    ((Wire__PeerHeader){.base = PROTOBUF_C_MESSAGE_INIT(&wire__peer_header__descriptor),           \
                        .kind = WIRE__PEER_HEADER__KIND__##KIND,                                   \
                        __VA_ARGS__})

/* Takes NULL. */
void message_free(peer_message *message);

void message_queue_append(message_queue *queue, peer_message *message);

/* Takes off a message that is in the queue, and returns it. */
peer_message *message_queue_remove(message_queue *queue, peer_message *message);
void message_queue_clear(message_queue *queue);
