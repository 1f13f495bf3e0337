#include "common/transport/tcp_dialler.h"

#include "common/auth/same_user.h"
#include "common/naming/discovery.h"
#include "common/transport/forking.h"
#include "common/transport/tcp_gauge.h"

/* How long one of the coordinator's addresses is tried before its name is looked up again. That
 * doubles from try to try, unless the name is a file's. */
static const nanoseconds first_try = 200 * MILLISECOND;
static const nanoseconds longest_try = 2 * SECOND;

/* Without this limit, the kernel would come to wait for a minute between attempts to connect. */
static const nanoseconds longest_connect = 8 * SECOND;

/* What a link's monitor reports, beside HANDSHAKE_FAILURES. */
enum {
    UP_EVENTS = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED,
    /* Dropping a connection to dial elsewhere is not reported, but the next attempt is. */
    DOWN_EVENTS = ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_DELAYED | ZMQ_EVENT_CONNECT_RETRIED
};

typedef struct tcp_link {
    tcp_socket *socket;     /* NULL until the peer is first dialled */
    char url[TCP_URL_SIZE]; /* what ZeroMQ is dialling, or empty */
    endpoint remote;        /* the same */
    nanoseconds tried_since;
    unsigned choice;  /* which of the name's addresses to dial next */
    unsigned edition; /* of those addresses, as the resolver counts */
    int descriptor;   /* of the last known connection, or -1 */
    tcp_gauge gauge;
    bool distrusted;    /* that connection leads to another user */
    packet_event state; /* PACKET_CLOSED, unless a monitor has reported otherwise */
} tcp_link;

void tcp_dialler_init(tcp_dialler *self, tcp_context *context, resolver *names,
                      message_auth *message_auth)
{
    *self = (tcp_dialler){context, names, message_auth, .events.pool = context->pool};
    handshake_monitor_init(&self->handshakes, &context->zap->security);
}

void tcp_dialler_free(tcp_dialler *self)
{
    forking_forget(self);
    free(self->links.items);
    outbox_free(&self->events);
}

static bool has_link(const tcp_dialler *self, peer_id peer)
{
    return peer < self->links.count && self->links.items[peer].socket != NULL;
}

static tcp_link *link_of(const tcp_dialler *self, peer_id peer)
{
    ASSERT(has_link(self, peer));
    return &self->links.items[peer];
}

/* Whether the descriptor still is the link's connection: ZeroMQ closes it without notice. */
static bool is_connected(const tcp_link *link)
{
    endpoint remote = {0};
    return link->descriptor >= 0 &&
           getpeername(link->descriptor, &remote.any, &(socklen_t){sizeof remote}) == 0 &&
           (endpoint_equal(&remote, &link->remote) || endpoint_is_wildcard(&link->remote));
}

static void disconnect(tcp_dialler *self, tcp_link *link)
{
    if (link->url[0] != '\0')
        zmq_disconnect(link->socket->handle, link->url);
    link->url[0] = '\0';
    message_auth_forget(self->message_auth, link->socket->peer);
}

void tcp_dialler_hang_up(tcp_dialler *self, peer_id peer)
{
    if (!has_link(self, peer))
        return;
    tcp_link *link = link_of(self, peer);
    disconnect(self, link);
    link->tried_since = 0;
    link->descriptor = -1;
}

/* ---- A monitor's events ---- */

static void check_listeners_user(tcp_dialler *self, tcp_link *link)
{
    if (!security_is_by_user(&self->context->zap->security) || !is_connected(link))
        return;
    bool is_local = endpoint_is_loopback(&link->remote) || endpoint_is_wildcard(&link->remote);
    corf_status status = is_local ? same_user_check_listener(link->descriptor) : CORF_OK;
    link->distrusted = status != CORF_OK;
    if (link->distrusted)
        outbox_refuse(&self->events, link->socket->peer, status);
}

static void change_state(tcp_dialler *self, tcp_link *link, packet_event state)
{
    if (state == link->state)
        return;
    /* The address that has worked gets its chance before the name's others. */
    if (link->state == PACKET_CONNECTED)
        link->tried_since = clock_now();
    if (state == PACKET_CLOSED)
        message_auth_forget(self->message_auth, link->socket->peer);
    link->state = state;
    packet_list_notify(&self->events.packets, state, link->socket->peer);
}

/* Failed handshakes are judged together, by what listens there now: a proxy whose coordinator had
 * not started may have hung up many times while nobody was looking. */
void tcp_dialler_read_monitor(tcp_dialler *self, peer_id peer)
{
    tcp_link *link = link_of(self, peer);
    unsigned failures = 0;
    uint16_t event;
    for (uint32_t value; tcp_socket_next_event(link->socket, &event, &value);) {
        if (event & HANDSHAKE_FAILURES) {
            failures |= event;
        } else if (event == ZMQ_EVENT_CONNECTED) {
            link->descriptor = (int)value;
            change_state(self, link, PACKET_ACCEPTED);
        } else if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
            failures = 0;
            handshake_monitor_note_success(&self->handshakes);
            check_listeners_user(self, link);
            change_state(self, link, PACKET_CONNECTED);
        } else {
            change_state(self, link, PACKET_CLOSED);
        }
    }
    if (failures == 0)
        return;
    corf_status status = handshake_monitor_diagnose(&self->handshakes, failures, &link->remote);
    if (status != CORF_OK)
        outbox_refuse(&self->events, peer, status);
    /* After the other kinds of failure, ZeroMQ would never try again. */
    if (failures != ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL || status != CORF_OK)
        tcp_dialler_hang_up(self, peer);
}

/* ---- Dialling ---- */

static corf_status open_link(tcp_dialler *self, peer_id peer)
{
    while (self->links.count <= peer)
        if (!list_push(&self->links, (tcp_link){0}))
            return fail_no_memory();
    tcp_socket *socket = NULL;
    TRY(tcp_context_open(self->context, ZMQ_DEALER, peer, &socket));
    self->links.items[peer] = (tcp_link){socket, .descriptor = -1, .state = PACKET_CLOSED};
    if (peer != PEER_COORDINATOR) {
        tcp_socket_set(socket, ZMQ_CONNECT_TIMEOUT, (int)(longest_connect / MILLISECOND));
        tcp_socket_keep_alive(socket);
        tcp_socket_send_bundles(socket);
        return CORF_OK;
    }
    tcp_socket_set(socket, ZMQ_TCP_MAXRT, COORDINATOR_TCP_TIMEOUT / MILLISECOND);
    tcp_socket_set(socket, ZMQ_CONNECT_TIMEOUT, (int)(longest_try / MILLISECOND));
    return tcp_context_monitor(self->context, socket, UP_EVENTS | DOWN_EVENTS | HANDSHAKE_FAILURES);
}

/* After a failure the link stays down, and is tried again as any other that is down. */
static void dial(tcp_dialler *self, tcp_link *link)
{
    link->tried_since = clock_now();
    const endpoints *addresses = resolver_find(self->names, link->socket->peer, &link->edition);
    endpoint remote = addresses->items[link->choice % addresses->count];
    /* A link without a monitor would never come back from an address where nothing answers. */
    link->choice += link->socket->peer == PEER_COORDINATOR;
    if (forking_guard(self, &remote) != CORF_OK)
        return;

    char url[TCP_URL_SIZE];
    tcp_socket_aim(link->socket, &remote, url);
    if (strcmp(url, link->url) == 0)
        return; /* ZeroMQ is still trying it. */
    disconnect(self, link);
    link->remote = remote;
    if (zmq_connect(link->socket->handle, url) == 0)
        memcpy(link->url, url, sizeof url);
}

/* A link without a monitor finds out at an inquiry that its connection has ended. */
static bool is_down(const tcp_link *link)
{
    bool is_monitored = link->socket->monitor != NULL;
    return link->url[0] == '\0' ||
           (is_monitored ? link->state == PACKET_CLOSED : link->descriptor < 0);
}

static bool has_tried_long_enough(const tcp_link *link, const char *name)
{
    nanoseconds limit = longest_try;
    if (discovery_is_by_file(name))
        limit = first_try;
    else if (link->choice > 0)
        limit = MIN(first_try << MIN(link->choice, 8), longest_try);
    return clock_now() - link->tried_since > limit;
}

/* Dials a link that is down: at once if its name has other addresses now, and otherwise when it has
 * tried one for long enough. */
static void redial(tcp_dialler *self, tcp_link *link, const packet *outgoing)
{
    unsigned edition;
    resolver_find(self->names, outgoing->peer, &edition);
    bool is_idle = link->url[0] == '\0' && link->tried_since == 0;
    bool has_moved = edition != link->edition;
    if (!is_idle && !has_moved && !has_tried_long_enough(link, outgoing->address))
        return;
    tcp_dialler_read_monitor(self, outgoing->peer); /* It may have got through meanwhile. */
    if (!is_down(link))
        return;
    if (has_moved)
        link->choice = 0;
    else if (!is_idle || link->choice > 0)
        resolver_refresh(self->names, outgoing);
    dial(self, link);
}

bool tcp_dialler_connect(tcp_dialler *self, const packet *outgoing)
{
    ASSERT(outgoing->peer < PEER_ACCEPTED);
    if (!has_link(self, outgoing->peer) && open_link(self, outgoing->peer) != CORF_OK)
        return false;
    tcp_link *link = link_of(self, outgoing->peer);
    if (is_down(link))
        redial(self, link, outgoing);
    return true;
}

/* ---- Traffic ---- */

void tcp_dialler_send(tcp_dialler *self, const packet *outgoing)
{
    tcp_socket_send(link_of(self, outgoing->peer)->socket, outgoing);
}

bool tcp_dialler_admit(tcp_dialler *self, const packet *received, int descriptor)
{
    tcp_link *link = link_of(self, received->peer);
    link->gauge = (tcp_gauge){0};
    if (link->socket->monitor == NULL)
        link->descriptor = descriptor;
    else if (link->state != PACKET_CONNECTED)
        tcp_dialler_read_monitor(self, received->peer); /* The listener's user is checked first. */
    bool is_greeting = received->header.size == 0 && received->frame_count == 0;
    return !is_greeting && !link->distrusted;
}

void tcp_dialler_inquire(tcp_dialler *self, peer_id peer)
{
    if (!has_link(self, peer))
        return;
    tcp_link *link = link_of(self, peer);
    if (!is_connected(link)) {
        link->descriptor = -1;
        return;
    }
    tcp_motion motion = tcp_gauge_read(&link->gauge, link->descriptor, clock_now());
    if (motion == MOTION_SENDING || motion == MOTION_RECEIVING)
        packet_list_notify(&self->events.packets, PACKET_MOVING, peer);
    /* The next packet dials again. The kernel does this for the coordinator's link. */
    if (motion == MOTION_DROPPED && peer != PEER_COORDINATOR)
        tcp_dialler_hang_up(self, peer);
}
