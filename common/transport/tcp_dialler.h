/* The connecting side of the TCP transport: a link for each dialled peer, which is a DEALER socket.
 * ZeroMQ reconnects to one address by itself. This module tries a name's other addresses, has the
 * name looked up again, and replaces a connection that a firewall has dropped.
 *
 * Only the coordinator's link has a monitor, and so reports when it connects or closes. */
#pragma once

#include "common/auth/handshake_monitor.h"
#include "common/auth/message_auth.h"
#include "common/transport/resolver.h"
#include "common/transport/tcp_socket.h"

typedef struct tcp_dialler {
    tcp_context *context;
    resolver *names;
    message_auth *message_auth;  /* or NULL */
    LIST(struct tcp_link) links; /* by peer */
    handshake_monitor handshakes;
    outbox events; /* for the transport to take, with the refusals that peers seem to have sent */
} tcp_dialler;

void tcp_dialler_init(tcp_dialler *self, tcp_context *context, resolver *names,
                      message_auth *message_auth);
void tcp_dialler_free(tcp_dialler *self);

/* Opens the link for a packet, and dials if it is down. False if there can be no link now. */
bool tcp_dialler_connect(tcp_dialler *self, const packet *outgoing);

/* The peer must have a link. */
void tcp_dialler_send(tcp_dialler *self, const packet *outgoing);
void tcp_dialler_read_monitor(tcp_dialler *self, peer_id peer);

/* Takes note of a message that has come over a link, and returns whether to pass it on. */
bool tcp_dialler_admit(tcp_dialler *self, const packet *received, int descriptor);

/* These do nothing for a peer that has no link. */
void tcp_dialler_hang_up(tcp_dialler *self, peer_id peer);
void tcp_dialler_inquire(tcp_dialler *self, peer_id peer);
