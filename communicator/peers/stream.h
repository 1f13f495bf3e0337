/* A reliable stream of messages to and from one other member. They arrive once and in order for as
 * long as both are in the job. Messages travel in chunks under a sliding window, with Go-Back-N
 * when the receiver reports a gap. Acknowledgements are cumulative, delayed and piggybacked, as in
 * TCP. Tagged messages also count against a credit, which the receiving program restores by
 * reading. */
#pragma once

#include "common/protocol/window.h"
#include "communicator/core/core.h"
#include "communicator/peers/directory.h"
#include "communicator/peers/message.h"

/* Where messages wait until they are taken. */
typedef enum inbox { INBOX_COLLECTIVE, INBOX_TAGGED, INBOX_FORWARD, INBOX_BACKWARD, INBOXES } inbox;

typedef struct peer_stream {
    comm_core *core;
    message_queue *inboxes; /* All streams share them. */
    uint64_t incarnation;
    peer_id dialled, accepted; /* The second is 0 until the other has called. */
    char name[NAME_SIZE], address[ADDRESS_SIZE];

    /* The outgoing half. Positions count bytes, with MESSAGE_OVERHEAD after each message. */
    message_queue unacknowledged;
    peer_message *unsent;
    uint64_t posted, acknowledged;
    window window;              /* Its bytes are those that follow `acknowledged`. */
    uint64_t flush_position;    /* A flush waits for the stream up to here. */
    uint64_t charged, credited; /* Bytes of tagged messages that were posted; that were read. */

    /* The incoming half. */
    peer_message *arriving;
    uint64_t received, last_ack;
    uint64_t consumed; /* Bytes of tagged messages that the program has read. */
    uint64_t gap;      /* The other's last transmission in which a chunk was missing. */
    nanoseconds ack_at;
} peer_stream;

/* NULL when memory is out. */
peer_stream *stream_new(comm_core *core, message_queue *inboxes, const Wire__Peer *peer,
                        peer_id dialled);

/* Hangs up on a member that has left, keeps any LOST_MESSAGES, and frees the stream. */
void stream_close(peer_stream *stream);

/* Takes NULL. */
void stream_free(peer_stream *stream);

void stream_set_address(peer_stream *stream, const char *address);

/* Queues a message, and holds its body. It never waits. A member may also post to itself. */
corf_status stream_post(peer_stream *stream, Wire__PeerHeader header, slice body);
void stream_ask_for_ack(peer_stream *stream);

/* Gives the sender of a tagged message its credit back. */
void stream_note_read(peer_stream *stream, const peer_message *message);

/* Takes one of the other's packets. A failure ends the communicator. */
void stream_receive(peer_stream *stream, const Wire__PeerPacket *header, const packet *received,
                    nanoseconds now);

/* Sends what is due, and returns when to call again. */
nanoseconds stream_tick(peer_stream *stream, const peer_directory *directory, nanoseconds now);
