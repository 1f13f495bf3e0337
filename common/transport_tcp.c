#include "common/transport.h"

#include <errno.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <zmq.h>

#include "common/discovery.h"
#include "common/forking.h"
#include "common/frames.h"
#include "common/tcp_gauge.h"
#include "common/trust_gate.h"
#include "common/trust_seals.h"
#include "common/trust_users.h"

enum {
    URL_SIZE = ADDRESS_SIZE + 8,
    MOST_QUEUED = 4096,
    MOST_USELESS = 8, /* messages in a row, before the owner gets a turn */
    MOST_SOCKETS = CORF_MAX_PARTITIONS + CORF_MAX_TRAINERS + 16
};

/* How long one of the coordinator's addresses is tried before its name is looked up again. That
 * doubles from try to try, unless the name is a file's. */
static const nanoseconds first_patience = 200 * MILLISECOND;
static const nanoseconds most_patience = 2 * SECOND;

/* Between attempts to connect, the kernel would come to wait for a minute. */
static const nanoseconds longest_connect = 8 * SECOND;

/* Keep-alives hold a firewall's entry for an idle connection, and free a listener's descriptor
 * when the caller has dialled anew. The coordinator's connections have heartbeats instead. */
enum { KEEPALIVE_SECONDS = 30, KEEPALIVE_TRIES = 4 };

/* What a link's monitor tells, beside GATE_EVENTS. */
enum {
    UP_EVENTS = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED,
    /* Dropping a connection to dial elsewhere is not reported, but the next attempt is. */
    DOWN_EVENTS = ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_DELAYED | ZMQ_EVENT_CONNECT_RETRIED
};

typedef struct channel {
    void *socket;
    atomic_bool signalled;   /* may have something to receive */
    struct channel *monitor; /* if it has one */
    struct channel *watched; /* set if this is another channel's monitor */
    peer_id peer;            /* PEER_ACCEPTED for the listener */
    char url[URL_SIZE];      /* what a link has dialled */
    endpoint remote;         /* the same */
    nanoseconds tried_since;
    unsigned choice, edition; /* among the addresses of its name; of those */
    int descriptor;           /* of a link's last known connection, or -1 */
    tcp_gauge gauge;
    bool distrusted;    /* that connection leads to another user */
    packet_event state; /* PACKET_CLOSED, unless its monitor has told better */
} channel;

typedef struct accepted {
    peer_id peer; /* 0: none has spoken */
    tcp_gauge gauge;
} accepted;

typedef struct tcp {
    transport base;
    void *context;
    buffer_pool *pool;
    resolver *names;
    int epoll;
    LIST(channel *) channels;
    size_t turn;
    LIST(channel *) links; /* by peer id; NULL until dialled */
    channel *listener;
    bool watches_listener;
    LIST(accepted) peers; /* by descriptor, if the listener is watched */
    LIST(packet) news;
    gate gate;
    channel *keeper; /* on which ZeroMQ asks the gate */
    seals *seals;    /* only for TRUST_AUTHENTICATED */
    users users;     /* only if the trust is by user */
} tcp;

static corf_status failed(const char *what)
{
    corf_status status = errno == EMFILE || errno == ENFILE ? CORF_LIMIT : CORF_IO;
    return fail(status, "%s: %s", what, zmq_strerror(errno));
}

static void set_option(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

static void free_transport(transport *base, nanoseconds linger)
{
    tcp *net = (tcp *)base;
    /* ZeroMQ's thread would block for ever on a monitor whose reader has closed. */
    EACH (one, &net->channels)
        if ((*one)->watched != NULL)
            zmq_socket_monitor((*one)->watched->socket, NULL, 0);
    EACH (one, &net->channels) {
        set_option((*one)->socket, ZMQ_LINGER, (int)(linger / MILLISECOND));
        zmq_close((*one)->socket);
        free(*one);
    }
    while (net->context != NULL && zmq_ctx_term(net->context) != 0 && errno == EINTR)
        continue;
    forking_forget(net);
    free(net->channels.items);
    free(net->links.items);
    free(net->peers.items);
    EACH (untold, &net->news)
        packet_drop(untold);
    free(net->news.items);
    seals_free(net->seals);
    users_free(&net->users);
    free(net);
}

static corf_status open_channel(tcp *net, int type, channel **opened)
{
    channel *made = calloc(1, sizeof *made);
    if (made == NULL || !list_room(&net->channels, 1)) {
        free(made);
        return fail_no_memory();
    }
    made->socket = zmq_socket(net->context, type);
    made->signalled = true;
    made->descriptor = -1;
    int descriptor;
    size_t size = sizeof descriptor;
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = &made->signalled};
    if (made->socket == NULL || zmq_getsockopt(made->socket, ZMQ_FD, &descriptor, &size) != 0 ||
        epoll_ctl(net->epoll, EPOLL_CTL_ADD, descriptor, &interest) != 0) {
        corf_status status = failed("cannot open a socket");
        if (made->socket != NULL)
            zmq_close(made->socket);
        free(made);
        return status;
    }
    int64_t largest = MAX_FRAME_BYTES;
    zmq_setsockopt(made->socket, ZMQ_MAXMSGSIZE, &largest, sizeof largest);
    set_option(made->socket, ZMQ_LINGER, 0);
    set_option(made->socket, ZMQ_SNDHWM, MOST_QUEUED);
    set_option(made->socket, ZMQ_RECONNECT_IVL, 20);
    set_option(made->socket, ZMQ_RECONNECT_IVL_MAX, 200);
    net->channels.items[net->channels.count++] = made;
    *opened = made;
    return CORF_OK;
}

static corf_status watch_channel(tcp *net, channel *watched, int events)
{
    channel *monitor;
    char url[64];
    snprintf(url, sizeof url, "inproc://monitor-%zu", net->channels.count);
    TRY(open_channel(net, ZMQ_PAIR, &monitor));
    monitor->watched = watched; /* NOLINT(*NullDereference): failed() never gives CORF_OK */
    set_option(monitor->socket, ZMQ_RCVHWM, 0);
    if (zmq_socket_monitor(watched->socket, url, events) != 0 ||
        zmq_connect(monitor->socket, url) != 0)
        return failed("cannot watch a socket");
    watched->monitor = monitor;
    return CORF_OK;
}

static void aim(channel *at, const endpoint *where, char url[URL_SIZE])
{
    char text[ADDRESS_SIZE];
    address numeric = endpoint_address(where);
    address_format(&numeric, text);
    snprintf(url, URL_SIZE, "tcp://%s", text);
    set_option(at->socket, ZMQ_IPV6, where->any.sa_family == AF_INET6);
}

static void keep_alive(void *socket)
{
    set_option(socket, ZMQ_TCP_KEEPALIVE, 1);
    set_option(socket, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_SECONDS);
    set_option(socket, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_SECONDS);
    set_option(socket, ZMQ_TCP_KEEPALIVE_CNT, KEEPALIVE_TRIES);
}

static corf_status open_keeper(tcp *net)
{
    if (!gate_is_kept(&net->gate) || net->keeper != NULL)
        return CORF_OK;
    channel *keeper;
    TRY(open_channel(net, ZMQ_REP, &keeper));
    if (zmq_bind(keeper->socket, GATE_KEEPER_URL) != 0)
        return failed("cannot set up authentication");
    net->keeper = keeper;
    return CORF_OK;
}

static corf_status listen_at(transport *base, endpoint *at, bool watch)
{
    tcp *net = (tcp *)base;
    TRY(open_keeper(net));
    TRY(open_channel(net, ZMQ_ROUTER, &net->listener));
    void *socket = net->listener->socket;
    TRY(gate_guard(&net->gate, socket, true));
    net->listener->peer = PEER_ACCEPTED;
    set_option(socket, ZMQ_ROUTER_MANDATORY, 1);
    set_option(socket, ZMQ_BACKLOG, 4096);
    net->watches_listener = watch;
    if (!watch) {
        /* An empty message greets each caller, and so tells it the connection's descriptor. A
         * monitor would too, but at the cost of two more descriptors for each link. */
        set_option(socket, ZMQ_PROBE_ROUTER, 1);
        keep_alive(socket);
    }
    bool minds_closings = watch || trust_is_by_user(&net->gate.trust);
    int events = (minds_closings ? ZMQ_EVENT_DISCONNECTED : 0) |
                 (net->gate.trust.complain != NULL ? GATE_EVENTS : 0);
    if (events != 0)
        TRY(watch_channel(net, net->listener, events));

    char url[URL_SIZE];
    aim(net->listener, at, url);
    size_t size = sizeof url;
    if (zmq_bind(socket, url) != 0 || zmq_getsockopt(socket, ZMQ_LAST_ENDPOINT, url, &size) != 0)
        return fail(CORF_IO, "%s", zmq_strerror(errno));
    endpoint_set_port(at, (uint16_t)strtoul(strrchr(url, ':') + 1, NULL, 10));
    return CORF_OK;
}

static void tell(tcp *net, packet_event event, peer_id peer)
{
    /* If memory is out, silence tells the same a little later. */
    (void)list_push(&net->news, ((packet){.event = event, .peer = peer}));
}

static corf_status open_link(tcp *net, peer_id peer, channel **link)
{
    while (net->links.count <= peer)
        if (!list_push(&net->links, NULL))
            return fail_no_memory();
    if (net->links.items[peer] == NULL) {
        TRY(open_channel(net, ZMQ_DEALER, link));
        TRY(gate_guard(&net->gate, (*link)->socket, false));
        (*link)->peer = peer;
        (*link)->state = PACKET_CLOSED;
        net->links.items[peer] = *link;
        if (peer == PEER_COORDINATOR) {
            set_option((*link)->socket, ZMQ_TCP_MAXRT, COORDINATOR_DEAF_AFTER / MILLISECOND);
            set_option((*link)->socket, ZMQ_CONNECT_TIMEOUT, (int)(most_patience / MILLISECOND));
            TRY(watch_channel(net, *link, UP_EVENTS | DOWN_EVENTS | GATE_EVENTS));
        } else {
            set_option((*link)->socket, ZMQ_CONNECT_TIMEOUT, (int)(longest_connect / MILLISECOND));
            keep_alive((*link)->socket);
        }
    }
    *link = net->links.items[peer];
    return CORF_OK;
}

static corf_status dial(tcp *net, channel *link)
{
    link->tried_since = clock_now();
    const endpoints *found = resolver_find(net->names, link->peer, &link->edition);
    endpoint remote = found->items[link->choice % found->count];
    /* Any other link is not watched, and would never come back from an address that is deaf. */
    link->choice += link->peer == PEER_COORDINATOR;
    TRY(forking_guard(net, &remote));

    char url[URL_SIZE];
    aim(link, &remote, url);
    if (strcmp(url, link->url) == 0)
        return CORF_OK; /* ZeroMQ is still trying it */
    if (link->url[0] != '\0')
        zmq_disconnect(link->socket, link->url);
    link->url[0] = '\0';
    link->remote = remote;
    seals_forget(net->seals, link->peer);
    if (zmq_connect(link->socket, url) != 0)
        return failed("cannot connect");
    memcpy(link->url, url, sizeof url);
    return CORF_OK;
}

/* A link that is not watched finds out at an inquiry that its connection has ended. */
static bool is_down(const channel *link)
{
    return link->monitor != NULL ? link->state == PACKET_CLOSED : link->descriptor < 0;
}

static bool is_out_of_patience(const channel *link, const char *name)
{
    nanoseconds patience = most_patience;
    if (discovery_is_by_file(name))
        patience = first_patience;
    else if (link->choice > 0)
        patience = MIN(first_patience << MIN(link->choice, 8), most_patience);
    return clock_now() - link->tried_since > patience;
}

static void hang_up(transport *base, peer_id peer)
{
    tcp *net = (tcp *)base;
    channel *link = peer < net->links.count ? net->links.items[peer] : NULL;
    if (link == NULL)
        return;
    if (link->url[0] != '\0')
        zmq_disconnect(link->socket, link->url);
    link->url[0] = '\0';
    link->tried_since = 0;
    link->descriptor = -1;
    seals_forget(net->seals, peer);
}

/* Its `owner` is NULL when memory is out. */
static slice pack_refusal(tcp *net, corf_status status)
{
    Wire__Refusal refusal = wire_refusal(status);
    outbox own = {.pool = net->pool};
    return outbox_pack(&own, &ENVELOPE(REFUSAL, refusal, &refusal));
}

/* The link's peer will seem to have refused, with this thread's sentence. */
static void tell_refusal(tcp *net, const channel *link, corf_status status)
{
    packet refusal = {.peer = link->peer, .header = pack_refusal(net, status)};
    if (refusal.header.owner != NULL && !list_push(&net->news, refusal))
        packet_drop(&refusal);
}

static bool is_connected(const channel *link)
{
    endpoint remote = {0};
    return link->descriptor >= 0 &&
           getpeername(link->descriptor, &remote.any, &(socklen_t){sizeof remote}) == 0 &&
           (endpoint_equal(&remote, &link->remote) || endpoint_is_wildcard(&link->remote));
}

static void check_listener(tcp *net, channel *link)
{
    if (!trust_is_by_user(&net->gate.trust) || !is_connected(link))
        return;
    bool is_local = endpoint_is_loopback(&link->remote) || endpoint_is_wildcard(&link->remote);
    corf_status status = is_local ? users_check_listener(link->descriptor) : CORF_OK;
    link->distrusted = status != CORF_OK;
    if (link->distrusted)
        tell_refusal(net, link, status);
}

static void note_failed_handshakes(tcp *net, channel *link, unsigned events)
{
    corf_status status = gate_diagnose(&net->gate, events, &link->remote);
    if (status != CORF_OK)
        tell_refusal(net, link, status);
    /* After the other failures, ZeroMQ would never try again. */
    if (events != ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL || status != CORF_OK)
        hang_up(&net->base, link->peer);
}

static void note_listener_event(tcp *net, uint16_t event, uint32_t value)
{
    if (event & GATE_EVENTS) {
        gate_note_refusal(&net->gate, event, value);
        return;
    }
    users_note_closing(&net->users, (int)value);
    if (value < net->peers.count && net->peers.items[value].peer != 0)
        tell(net, PACKET_CLOSED, net->peers.items[value].peer);
}

static void note_link_event(tcp *net, channel *link, uint16_t event, uint32_t value)
{
    if (event == ZMQ_EVENT_CONNECTED)
        link->descriptor = (int)value;
    if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
        check_listener(net, link);
    packet_event state = PACKET_CLOSED;
    if (event & UP_EVENTS)
        state = event == ZMQ_EVENT_CONNECTED ? PACKET_ACCEPTED : PACKET_CONNECTED;
    if (state == link->state)
        return;
    /* The address that has worked gets its chance before the name's others. */
    if (link->state == PACKET_CONNECTED)
        link->tried_since = clock_now();
    if (state == PACKET_CLOSED)
        seals_forget(net->seals, link->peer);
    link->state = state;
    tell(net, state, link->peer);
}

/* A link's failures are judged together, by what is there now: a proxy whose coordinator had not
 * started may have hung up many times while nobody was looking. */
static void read_monitor(tcp *net, channel *monitor)
{
    channel *watched = monitor->watched;
    unsigned failures = 0;
    packet report;
    for (origin unused; frames_receive(monitor->socket, false, net->pool, &report, &unused);) {
        if (report.event == PACKET_NOISE)
            continue;
        uint16_t event;
        uint32_t value;
        memcpy(&event, report.header.data, sizeof event);
        memcpy(&value, (const char *)report.header.data + sizeof event, sizeof value);
        packet_drop(&report);
        if (watched == net->listener)
            note_listener_event(net, event, value);
        else if (event & GATE_EVENTS)
            failures |= event;
        else
            note_link_event(net, watched, event, value);
        if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
            failures = net->gate.hang_ups = 0;
    }
    if (failures != 0)
        note_failed_handshakes(net, watched, failures);
}

/* Dials a link that is down: at once if its name has other addresses now, and otherwise when it has
 * tried one for long enough. */
static void seek(tcp *net, channel *link, const packet *sent)
{
    unsigned edition;
    resolver_find(net->names, link->peer, &edition);
    bool is_idle = link->url[0] == '\0' && link->tried_since == 0;
    bool has_moved = edition != link->edition;
    if (!is_idle && !has_moved && !is_out_of_patience(link, sent->address))
        return;
    if (link->monitor != NULL)
        read_monitor(net, link->monitor); /* it may have got through meanwhile */
    if (link->url[0] != '\0' && !is_down(link))
        return;
    if (has_moved)
        link->choice = 0;
    else if (!is_idle || link->choice > 0)
        resolver_refresh(net->names, sent);
    (void)dial(net, link); /* after a failure, it is tried again as any other address is */
}

static channel *channel_for(tcp *net, const packet *sent)
{
    if (sent->peer >= PEER_ACCEPTED)
        return net->listener;
    channel *link;
    if (open_link(net, sent->peer, &link) != CORF_OK)
        return NULL;
    if (link->url[0] == '\0' || is_down(link))
        seek(net, link, sent);
    return link;
}

static void transmit(void *context, const packet *sent)
{
    tcp *net = context;
    channel *through = sent->peer >= PEER_ACCEPTED ? net->listener : net->links.items[sent->peer];
    if (frames_send(through->socket, sent) == EHOSTUNREACH && net->watches_listener)
        tell(net, PACKET_CLOSED, sent->peer);
    through->signalled = true;
}

static bool send_packet(transport *base, const packet *sent)
{
    tcp *net = (tcp *)base;
    if (channel_for(net, sent) == NULL)
        return true;
    if (net->seals != NULL)
        seals_send(net->seals, sent);
    else
        transmit(net, sent);
    return true;
}

/* Only what arrives counts, since a frozen member's kernel would go on taking announcements. */
static void inquire_of_caller(tcp *net, peer_id peer)
{
    EACH (one, &net->peers)
        if (one->peer == peer && tcp_gauge_read(&one->gauge, (int)(one - net->peers.items),
                                                clock_now()) == MOTION_RECEIVING)
            tell(net, PACKET_MOVING, peer);
}

static void inquire(transport *base, peer_id peer)
{
    tcp *net = (tcp *)base;
    if (peer >= PEER_ACCEPTED) {
        inquire_of_caller(net, peer);
        return;
    }
    channel *link = peer < net->links.count ? net->links.items[peer] : NULL;
    if (link == NULL)
        return;
    if (!is_connected(link)) {
        link->descriptor = -1;
        return;
    }
    tcp_motion motion = tcp_gauge_read(&link->gauge, link->descriptor, clock_now());
    if (motion == MOTION_SENDING || motion == MOTION_RECEIVING)
        tell(net, PACKET_MOVING, peer);
    /* The next packet dials again. The kernel does this for the coordinator's link. */
    if (motion == MOTION_DROPPED && peer != PEER_COORDINATOR)
        hang_up(base, peer);
}

/* The monitor names a closed connection by its descriptor, and descriptors are reused. Routing
 * ids count upwards, which tells a descriptor's new connection from a late message of its old. */
static void note_sender(tcp *net, peer_id peer, int descriptor)
{
    if (descriptor < 0)
        return;
    while (net->peers.count <= (size_t)descriptor)
        if (!list_push(&net->peers, (accepted){0}))
            return;
    net->peers.items[descriptor].gauge = (tcp_gauge){0};
    peer_id known = net->peers.items[descriptor].peer;
    if (known != 0 && (int32_t)((uint32_t)peer - (uint32_t)known) <= 0)
        return;
    read_monitor(net, net->listener->monitor);
    net->peers.items[descriptor].peer = peer;
}

static uint64_t count_closings(void *context)
{
    tcp *net = context;
    read_monitor(net, net->listener->monitor);
    return net->users.closings;
}

static bool is_own_user(tcp *net, peer_id peer, origin source)
{
    if (users_have_admitted(&net->users, peer, source.descriptor))
        return true;
    corf_status status = users_check_caller(source.descriptor);
    if (status == CORF_OK) {
        read_monitor(net, net->listener->monitor);
        return users_admit(&net->users, peer, source.descriptor, source.stamp);
    }
    if (status == CORF_LIMIT)
        return false;               /* the message is lost, and its repeat is judged anew */
    if (status != CORF_UNAVAILABLE) /* which is usual for a caller that has died */
        gate_note_stranger(&net->gate);
    packet refusal = {.peer = peer, .header = pack_refusal(net, CORF_DENIED)};
    if (refusal.header.owner != NULL)
        transmit(net, &refusal);
    packet_drop(&refusal);
    return false;
}

static bool take_from_caller(tcp *net, packet *received, origin source)
{
    if (trust_is_by_user(&net->gate.trust) && !is_own_user(net, received->peer, source))
        return false;
    if (net->seals != NULL && !seals_receive(net->seals, received, source.descriptor))
        return false;
    if (net->watches_listener)
        note_sender(net, received->peer, source.descriptor);
    return true;
}

static bool take_from_link(tcp *net, channel *link, packet *received, origin source)
{
    received->peer = link->peer;
    link->gauge = (tcp_gauge){0};
    if (link->monitor == NULL)
        link->descriptor = source.descriptor;
    else if (link->state != PACKET_CONNECTED)
        read_monitor(net, link->monitor);
    bool is_greeting = received->header.size == 0 && received->frame_count == 0;
    return !is_greeting && !link->distrusted &&
           (net->seals == NULL || seals_receive(net->seals, received, source.descriptor));
}

static bool read_channel(tcp *net, channel *from, packet *received)
{
    if (from->watched != NULL) {
        read_monitor(net, from);
        return false;
    }
    if (from == net->keeper) {
        gate_answer(&net->gate, from->socket);
        return false;
    }
    bool routed = from == net->listener;
    origin source;
    for (int useless = 0; useless < MOST_USELESS; useless += routed) {
        if (!frames_receive(from->socket, routed, net->pool, received, &source))
            return false;
        if (received->event == PACKET_MESSAGE &&
            (routed ? take_from_caller(net, received, source)
                    : take_from_link(net, from, received, source)))
            return true;
        packet_drop(received);
    }
    *received = (packet){.event = PACKET_NOISE, .peer = PEER_ACCEPTED};
    return true;
}

static bool receive_packet(transport *base, packet *received)
{
    tcp *net = (tcp *)base;
    for (size_t tried = 0; tried < net->channels.count; tried++) {
        net->turn = (net->turn + 1) % net->channels.count;
        channel *from = net->channels.items[net->turn];
        if (!from->signalled)
            continue;
        from->signalled = false;
        if (read_channel(net, from, received)) {
            from->signalled = true; /* ZeroMQ signals again only once it has been read dry */
            return true;
        }
    }
    if (net->news.count == 0)
        return false;
    *received = net->news.items[0];
    list_remove(&net->news, 0, 1);
    return true;
}

/* ZeroMQ allocates each frame that it receives, and glibc gives the top of a heap back to the
 * kernel once it is twice the size of the largest block yet freed. With frames as the largest, they
 * would keep landing on fresh pages. */
static void let_the_heap_keep_frames(void)
{
    void *volatile block = malloc(8 << 20);
    free(block);
}

corf_status transport_tcp(buffer_pool *pool, const trust *given, resolver *names, int epoll,
                          transport **made)
{
    let_the_heap_keep_frames();
    tcp *net = malloc(sizeof *net);
    if (net == NULL)
        return fail_no_memory();
    *net = (tcp){
        .base = {listen_at, send_packet, hang_up, inquire, receive_packet, NULL, free_transport},
        .context = zmq_ctx_new(),
        .pool = pool,
        .names = names,
        .epoll = epoll};
    gate_init(&net->gate, given);
    net->gate.stamp = trust_is_by_user(given) ? count_closings : NULL;
    net->gate.context = net;
    corf_status status = net->context != NULL ? CORF_OK : failed("cannot set up networking");
    if (status == CORF_OK && given->level == TRUST_AUTHENTICATED &&
        (net->seals = seals_new(&given->secret, pool, transmit, net)) == NULL)
        status = fail_no_memory();
    if (status != CORF_OK) {
        free_transport(&net->base, 0);
        return status;
    }
    zmq_ctx_set(net->context, ZMQ_MAX_SOCKETS, MOST_SOCKETS);
    *made = &net->base;
    return CORF_OK;
}
