/* This member among the others: what it advertises to the coordinator, the directory that comes
 * back, and a stream to each member that it talks to. It listens only from the first time that it,
 * or another member, needs that. Collectives, tagged messages and stages are built on this. */
#pragma once

#include "communicator/core/waiter.h"
#include "communicator/peers/stream.h"

/* Streams are dialled under numbers from here on, past those of the shards. */
#define FIRST_STREAM_PEER (PEER_COORDINATOR + 1 + CORF_MAX_PARTITIONS)

typedef struct peer_set {
    comm_core *core;
    bool is_listening;
    char address[ADDRESS_SIZE];
    Wire__Advertisement advertisement; /* Every heartbeat carries it. */
    LIST(uint64_t) wanted; /* Members that it has messages for, and that do not listen. */
    peer_directory directory;
    LIST(peer_stream *) streams; /* NULL where one has closed. */
    message_queue inboxes[INBOXES];
} peer_set;

void peers_init(peer_set *self, comm_core *core);
void peers_free(peer_set *self);

/* Listens, if that is still to do, and waits for a directory that is as new as the view. */
corf_status peers_join(peer_set *self, waiter *waiting);

/* NULL if none is open. It is valid until the lock is next released. */
peer_stream *peers_stream(const peer_set *self, uint64_t incarnation);

/* As stream_post(), and opens the stream if need be. */
corf_status peers_post(peer_set *self, const Wire__Peer *receiver, Wire__PeerHeader header,
                       slice body);

/* Waits until the messages posted so far have arrived, and reports any LOST_MESSAGES. */
corf_status peers_flush(peer_set *self, waiter *waiting);

/* Whether that would wait, or fail. */
bool peers_need_flush(const peer_set *self);

/* Tells the coordinator that this member has stopped working in a group, with so many results. */
void peers_advertise_group(peer_set *self, uint64_t group, uint64_t results);

/* Tells it this member's stage, and waits until the directory shows that. `stage` must last. */
corf_status peers_advertise_stage(peer_set *self, waiter *waiting, char *stage, bool stops);

/* Takes in any directory that the session has received, and returns whether there was one. */
bool peers_follow_directory(peer_set *self);

/* Takes a packet whose peer is FIRST_STREAM_PEER or above. */
void peers_receive(peer_set *self, const packet *received, nanoseconds now);
nanoseconds peers_tick(peer_set *self, nanoseconds now);
