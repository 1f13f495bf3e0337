/* The accepting side of the TCP transport: a ROUTER socket, and what is known of its callers. It
 * reports connections that close, and without a secret it admits only callers of the same user. */
#pragma once

#include "common/auth/handshake_monitor.h"
#include "common/auth/same_user.h"
#include "common/transport/tcp_frames.h"
#include "common/transport/tcp_gauge.h"
#include "common/transport/tcp_socket.h"

typedef struct tcp_caller {
    peer_id peer; /* 0 until a message has come */
    tcp_gauge gauge;
} tcp_caller;

/* It is zeroed until it is opened. */
typedef struct tcp_listener {
    tcp_socket *socket;
    bool watches, checks_users;
    LIST(tcp_caller) callers; /* by descriptor; only if it `watches` */
    same_user_filter users;   /* only if it `checks_users` */
    handshake_monitor handshakes;
    packet_list events; /* for the transport to take */
} tcp_listener;

/* As network_listen(). */
corf_status tcp_listener_open(tcp_listener *self, tcp_context *context, endpoint *where,
                              bool watch);
void tcp_listener_free(tcp_listener *self);

void tcp_listener_send(tcp_listener *self, const packet *outgoing);
void tcp_listener_inquire(tcp_listener *self, peer_id peer);
void tcp_listener_read_monitor(tcp_listener *self);

/* Whether a message comes from a user who may send one. Any other caller is sent a refusal. */
bool tcp_listener_admit(tcp_listener *self, peer_id peer, frames_origin origin);

/* Call it for each message that has been admitted and authenticated. */
void tcp_listener_note_sender(tcp_listener *self, peer_id peer, int descriptor);

/* The zap_stamp of a listener: how many of its connections have closed until now. */
uint64_t tcp_listener_count_closings(void *listener);
