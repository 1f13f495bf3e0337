#include "common/transport/tcp.h"

#include "common/transport/tcp_dialler.h"
#include "common/transport/tcp_listener.h"

/* After this many useless messages in a row from callers, the network's owner gets a turn. */
enum { MOST_USELESS = 8 };

typedef struct tcp_transport {
    transport base;
    tcp_context context;
    tcp_listener listener;
    tcp_dialler dialler;
    zap_handler zap;
    tcp_socket *zap_socket;     /* on which ZeroMQ asks that handler; NULL until it is bound */
    message_auth *message_auth; /* only for SECURITY_AUTHENTICATED */
} tcp_transport;

static void free_transport(transport *base, nanoseconds linger)
{
    tcp_transport *self = (tcp_transport *)base;
    tcp_context_free(&self->context, linger);
    tcp_listener_free(&self->listener);
    tcp_dialler_free(&self->dialler);
    message_auth_free(self->message_auth);
    free(self);
}

static corf_status listen_at(transport *base, endpoint *where, bool watch)
{
    tcp_transport *self = (tcp_transport *)base;
    if (zap_handler_is_needed(&self->zap) && self->zap_socket == NULL) {
        tcp_socket *socket = NULL;
        TRY(tcp_context_open(&self->context, ZMQ_REP, PEER_ACCEPTED, &socket));
        if (zmq_bind(socket->handle, ZAP_HANDLER_URL) != 0)
            return tcp_fail("cannot set up authentication");
        self->zap_socket = socket;
    }
    return tcp_listener_open(&self->listener, &self->context, where, watch);
}

static void transmit(void *context, const packet *outgoing)
{
    tcp_transport *self = context;
    if (outgoing->peer >= PEER_ACCEPTED)
        tcp_listener_send(&self->listener, outgoing);
    else
        tcp_dialler_send(&self->dialler, outgoing);
}

static bool send_packet(transport *base, const packet *outgoing)
{
    tcp_transport *self = (tcp_transport *)base;
    if (outgoing->peer >= PEER_ACCEPTED ? self->listener.socket == NULL
                                        : !tcp_dialler_connect(&self->dialler, outgoing))
        return true; /* It is lost, as any packet may be. */
    if (self->message_auth != NULL)
        message_auth_send(self->message_auth, outgoing);
    else
        transmit(self, outgoing);
    return true;
}

static void hang_up(transport *base, peer_id peer)
{
    tcp_dialler_hang_up(&((tcp_transport *)base)->dialler, peer);
}

static void inquire(transport *base, peer_id peer)
{
    tcp_transport *self = (tcp_transport *)base;
    if (peer >= PEER_ACCEPTED)
        tcp_listener_inquire(&self->listener, peer);
    else
        tcp_dialler_inquire(&self->dialler, peer);
}

/* Whether a message may go on to the network's owner. */
static bool admit(tcp_transport *self, packet *received, frames_origin origin)
{
    bool from_caller = received->peer >= PEER_ACCEPTED;
    if (from_caller ? !tcp_listener_admit(&self->listener, received->peer, origin)
                    : !tcp_dialler_admit(&self->dialler, received, origin.descriptor))
        return false;
    if (self->message_auth != NULL &&
        !message_auth_receive(self->message_auth, received, origin.descriptor, origin.stamp))
        return false;
    if (from_caller)
        tcp_listener_note_sender(&self->listener, received->peer, origin.descriptor);
    return true;
}

static bool read_message(tcp_transport *self, tcp_socket *socket, packet *received)
{
    bool routed = socket->type == ZMQ_ROUTER;
    frames_origin origin;
    for (int useless = 0; useless < MOST_USELESS; useless += routed) {
        if (!frames_receive(socket->handle, routed, socket->form.is_encrypted, socket->pool,
                            received, &origin))
            return false;
        if (!routed)
            received->peer = socket->peer;
        if (received->event == PACKET_MESSAGE && admit(self, received, origin))
            return true;
        packet_drop(received);
    }
    *received = (packet){.event = PACKET_NOISE, .peer = PEER_ACCEPTED};
    return true;
}

static bool read_socket(void *owner, tcp_socket *socket, packet *received)
{
    tcp_transport *self = owner;
    if (socket->type == ZMQ_ROUTER || socket->type == ZMQ_DEALER)
        return read_message(self, socket, received);
    if (socket->type == ZMQ_REP)
        zap_handler_answer(&self->zap, socket->handle);
    else if (socket->peer == PEER_ACCEPTED)
        tcp_listener_read_monitor(&self->listener);
    else
        tcp_dialler_read_monitor(&self->dialler, socket->peer);
    return false;
}

/* Events come last, so that a connection's messages are not overtaken by its closing. */
static bool receive_packet(transport *base, packet *received)
{
    tcp_transport *self = (tcp_transport *)base;
    return tcp_context_receive(&self->context, read_socket, self, received) ||
           packet_list_pop(&self->dialler.events.packets, received) ||
           packet_list_pop(&self->listener.events, received);
}

corf_status transport_tcp(buffer_pool *pool, const security *settings, resolver *names, int epoll,
                          transport **result)
{
    tcp_transport *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self = (tcp_transport){.base = {.listen = listen_at,
                                     .send = send_packet,
                                     .hang_up = hang_up,
                                     .inquire = inquire,
                                     .receive = receive_packet,
                                     .free = free_transport}};
    zap_handler_init(&self->zap, settings, tcp_listener_count_closings, &self->listener);
    corf_status status = tcp_context_init(&self->context, &self->zap, pool, epoll);
    if (status == CORF_OK && settings->level == SECURITY_AUTHENTICATED &&
        (self->message_auth = message_auth_new(&settings->secret, pool, transmit, self)) == NULL)
        status = fail_no_memory();
    tcp_dialler_init(&self->dialler, &self->context, names, self->message_auth);
    if (status == CORF_OK)
        *result = &self->base;
    else
        free_transport(&self->base, 0);
    return status;
}
