/* The ZeroMQ sockets of one network, and the context that they share. This is the reactor of the
 * TCP transport: epoll sets a flag on each socket that has become readable, and the sockets with a
 * flag are read in turn. One thread at a time may use them. */
#pragma once

#include "common/auth/zap_handler.h"
#include "common/protocol/wire.h"
#include "common/transport/tcp_frames.h"

enum { TCP_URL_SIZE = ADDRESS_SIZE + 8 };

typedef struct tcp_socket {
    void *handle;
    int type;                   /* ZeroMQ's; a monitor is a ZMQ_PAIR */
    peer_id peer;               /* the dialled peer that it is for, or PEER_ACCEPTED */
    struct tcp_socket *monitor; /* reports the events of its connections, or is NULL */
    buffer_pool *pool;
    framing form;
    atomic_bool signalled; /* there may be something to receive */
} tcp_socket;

typedef struct tcp_context {
    void *handle;
    const zap_handler *zap;
    buffer_pool *pool;
    int epoll;
    LIST(tcp_socket *) sockets;
    size_t turn;
} tcp_context;

/* tcp_context_free() is due even after a failure. */
corf_status tcp_context_init(tcp_context *self, const zap_handler *zap, buffer_pool *pool,
                             int epoll);

/* Closes all the sockets, and gives what they have sent up to `linger` to leave. */
void tcp_context_free(tcp_context *self, nanoseconds linger);

/* The socket lasts as long as the context. A ROUTER or a DEALER gets the job's level of security.
 */
corf_status tcp_context_open(tcp_context *self, int type, peer_id peer, tcp_socket **result);

/* Opens the socket's monitor, for those of ZeroMQ's events. */
corf_status tcp_context_monitor(tcp_context *self, tcp_socket *socket, int events);

/* Offers each signalled socket to `read` once at most, until that returns true for a packet. If it
 * returns false, it must have left nothing in the socket. */
typedef bool tcp_reader(void *owner, tcp_socket *socket, packet *received);
bool tcp_context_receive(tcp_context *self, tcp_reader *read, void *owner, packet *received);

void tcp_socket_set(tcp_socket *self, int option, int value);
void tcp_socket_keep_alive(tcp_socket *self);

/* This is not for the coordinator's connections, on which any two releases must be able to tell
 * each other their versions. */
void tcp_socket_send_bundles(tcp_socket *self);

/* Writes the endpoint's URL, and sets the socket to that family of addresses. */
void tcp_socket_aim(tcp_socket *self, const endpoint *where, char url[TCP_URL_SIZE]);

/* As frames_send(). */
int tcp_socket_send(tcp_socket *self, const packet *outgoing);

/* Takes the next event from the socket's monitor. False if there is no event, or no monitor. */
bool tcp_socket_next_event(tcp_socket *self, uint16_t *event, uint32_t *value);

/* Fails with "WHAT: " and the reason why ZeroMQ's last call failed. */
corf_status tcp_fail(const char *what);
