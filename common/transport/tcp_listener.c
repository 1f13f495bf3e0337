#include "common/transport/tcp_listener.h"

#include <errno.h>

corf_status tcp_listener_open(tcp_listener *self, tcp_context *context, endpoint *where, bool watch)
{
    TRY(tcp_context_open(context, ZMQ_ROUTER, PEER_ACCEPTED, &self->socket));
    tcp_socket *socket = self->socket;
    const security *settings = &context->zap->security;
    self->watches = watch;
    self->checks_users = security_is_by_user(settings);
    handshake_monitor_init(&self->handshakes, settings);
    tcp_socket_set(socket, ZMQ_ROUTER_MANDATORY, 1);
    tcp_socket_set(socket, ZMQ_BACKLOG, 4096);
    if (!watch) {
        /* An empty message greets each caller, and so tells it the connection's descriptor. A
         * monitor would too, but at the cost of two more descriptors for each link. */
        tcp_socket_set(socket, ZMQ_PROBE_ROUTER, 1);
        tcp_socket_keep_alive(socket);
        tcp_socket_send_bundles(socket);
    }
    int events = (watch || self->checks_users ? ZMQ_EVENT_DISCONNECTED : 0) |
                 (settings->warn != NULL ? HANDSHAKE_FAILURES : 0);
    if (events != 0)
        TRY(tcp_context_monitor(context, socket, events));

    char url[TCP_URL_SIZE];
    tcp_socket_aim(socket, where, url);
    if (zmq_bind(socket->handle, url) != 0 ||
        zmq_getsockopt(socket->handle, ZMQ_LAST_ENDPOINT, url, &(size_t){sizeof url}) != 0)
        return fail(CORF_IO, "%s", zmq_strerror(errno));
    endpoint_set_port(where, (uint16_t)strtoul(strrchr(url, ':') + 1, NULL, 10));
    return CORF_OK;
}

void tcp_listener_free(tcp_listener *self)
{
    free(self->callers.items);
    same_user_free(&self->users);
    packet_list_free(&self->events);
}

void tcp_listener_send(tcp_listener *self, const packet *outgoing)
{
    if (tcp_socket_send(self->socket, outgoing) == EHOSTUNREACH && self->watches)
        packet_list_notify(&self->events, PACKET_CLOSED, outgoing->peer);
}

/* Only what arrives counts, since a frozen member's kernel would go on taking announcements. */
void tcp_listener_inquire(tcp_listener *self, peer_id peer)
{
    EACH (caller, &self->callers)
        if (caller->peer == peer &&
            tcp_gauge_read(&caller->gauge, (int)(caller - self->callers.items), clock_now()) ==
                MOTION_RECEIVING)
            packet_list_notify(&self->events, PACKET_MOVING, peer);
}

void tcp_listener_read_monitor(tcp_listener *self)
{
    uint16_t event;
    for (uint32_t value; tcp_socket_next_event(self->socket, &event, &value);) {
        if (event & HANDSHAKE_FAILURES) {
            handshake_monitor_note_refusal(&self->handshakes, event, value);
            continue;
        }
        ASSERT(event == ZMQ_EVENT_DISCONNECTED); /* so `value` is a descriptor */
        same_user_note_closing(&self->users, (int)value);
        if (value < self->callers.count && self->callers.items[value].peer != 0)
            packet_list_notify(&self->events, PACKET_CLOSED, self->callers.items[value].peer);
    }
}

uint64_t tcp_listener_count_closings(void *listener)
{
    tcp_listener *self = listener;
    tcp_listener_read_monitor(self);
    return self->users.closings;
}

bool tcp_listener_admit(tcp_listener *self, peer_id peer, frames_origin origin)
{
    if (!self->checks_users ||
        same_user_is_admitted(&self->users, peer, origin.descriptor, origin.stamp))
        return true;
    corf_status status = same_user_check_caller(origin.descriptor);
    if (status == CORF_OK) {
        tcp_listener_read_monitor(self);
        return same_user_admit(&self->users, peer, origin.descriptor, origin.stamp);
    }
    if (status == CORF_LIMIT)
        return false; /* The message is lost, and its repeat is judged anew. */
    /* CORF_UNAVAILABLE is usual for a caller that has died, and is not worth a warning. */
    if (status != CORF_UNAVAILABLE)
        handshake_monitor_note_stranger(&self->handshakes);
    outbox out = {.pool = self->socket->pool};
    outbox_refuse(&out, peer, CORF_DENIED);
    EACH (refusal, &out.packets)
        tcp_listener_send(self, refusal);
    outbox_free(&out);
    return false;
}

/* The monitor names a closed connection by its descriptor, and descriptors are reused. Routing ids
 * count upwards, which tells a descriptor's new connection from a late message of its old one. */
void tcp_listener_note_sender(tcp_listener *self, peer_id peer, int descriptor)
{
    if (!self->watches || descriptor < 0)
        return;
    while (self->callers.count <= (size_t)descriptor)
        if (!list_push(&self->callers, (tcp_caller){0}))
            return;
    tcp_caller *caller = &self->callers.items[descriptor];
    caller->gauge = (tcp_gauge){0};
    if (caller->peer != 0 && (int32_t)((uint32_t)peer - (uint32_t)caller->peer) <= 0)
        return;
    tcp_listener_read_monitor(self); /* The old connection's closing comes first. */
    caller->peer = peer;
}
