#include "common/transport/tcp_socket.h"

#include <errno.h>
#include <sodium.h>
#include <sys/epoll.h>

enum { MOST_QUEUED = 4096, MOST_SOCKETS = CORF_MAX_PARTITIONS + CORF_MAX_TRAINERS + 16 };

/* Keep-alives hold a firewall's entry for an idle connection, and free a listener's descriptor when
 * the caller has dialled anew. The coordinator's connections have heartbeats instead. */
enum { KEEPALIVE_SECONDS = 30, KEEPALIVE_TRIES = 4 };

corf_status tcp_fail(const char *what)
{
    corf_status status = errno == EMFILE || errno == ENFILE ? CORF_LIMIT : CORF_IO;
    return fail(status, "%s: %s", what, zmq_strerror(errno));
}

void tcp_socket_set(tcp_socket *self, int option, int value)
{
    zmq_setsockopt(self->handle, option, &value, sizeof value);
}

void tcp_socket_keep_alive(tcp_socket *self)
{
    tcp_socket_set(self, ZMQ_TCP_KEEPALIVE, 1);
    tcp_socket_set(self, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_SECONDS);
    tcp_socket_set(self, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_SECONDS);
    tcp_socket_set(self, ZMQ_TCP_KEEPALIVE_CNT, KEEPALIVE_TRIES);
}

void tcp_socket_send_bundles(tcp_socket *self)
{
    self->form.sends_bundles = true;
}

void tcp_socket_aim(tcp_socket *self, const endpoint *where, char url[TCP_URL_SIZE])
{
    address numeric = endpoint_address(where);
    address_format(&numeric, stpcpy(url, "tcp://"));
    tcp_socket_set(self, ZMQ_IPV6, where->any.sa_family == AF_INET6);
}

int tcp_socket_send(tcp_socket *self, const packet *outgoing)
{
    ASSERT((self->type == ZMQ_ROUTER) == (outgoing->peer >= PEER_ACCEPTED));
    int problem = frames_send(self->handle, outgoing, &self->form);
    self->signalled = true; /* Sending may have consumed ZeroMQ's signal of an arrival. */
    return problem;
}

bool tcp_socket_next_event(tcp_socket *self, uint16_t *event, uint32_t *value)
{
    packet report = {.event = PACKET_NOISE};
    while (report.event == PACKET_NOISE)
        if (self->monitor == NULL || !frames_receive(self->monitor->handle, false, false,
                                                     self->pool, &report, &(frames_origin){0}))
            return false;
    ASSERT(report.header.size >= sizeof *event + sizeof *value);
    memcpy(event, report.header.data, sizeof *event);
    memcpy(value, (const char *)report.header.data + sizeof *event, sizeof *value);
    packet_drop(&report);
    return true;
}

/* ZeroMQ allocates each frame that it receives, and glibc gives the top of a heap back to the
 * kernel once it is twice the size of the largest block yet freed. With frames as the largest, they
 * would keep landing on fresh pages. */
static void raise_trim_threshold(void)
{
    void *volatile block = malloc(8 << 20);
    free(block);
}

corf_status tcp_context_init(tcp_context *self, const zap_handler *zap, buffer_pool *pool,
                             int epoll)
{
    raise_trim_threshold();
    *self = (tcp_context){.handle = zmq_ctx_new(), .zap = zap, .pool = pool, .epoll = epoll};
    if (self->handle == NULL)
        return tcp_fail("cannot set up networking");
    zmq_ctx_set(self->handle, ZMQ_MAX_SOCKETS, MOST_SOCKETS);
    return CORF_OK;
}

void tcp_context_free(tcp_context *self, nanoseconds linger)
{
    /* Monitors stop first: ZeroMQ's thread would block for ever on one whose reader has closed. */
    EACH (socket, &self->sockets)
        zmq_socket_monitor((*socket)->handle, NULL, 0);
    EACH (socket, &self->sockets) {
        tcp_socket_set(*socket, ZMQ_LINGER, (int)(linger / MILLISECOND));
        zmq_close((*socket)->handle);
        free(*socket);
    }
    while (self->handle != NULL && zmq_ctx_term(self->handle) != 0 && errno == EINTR)
        continue;
    free(self->sockets.items);
}

static corf_status set_up(const tcp_context *self, tcp_socket *socket)
{
    int descriptor;
    if (socket->handle == NULL ||
        zmq_getsockopt(socket->handle, ZMQ_FD, &descriptor, &(size_t){sizeof descriptor}) != 0)
        return tcp_fail("cannot open a socket");
    if (socket->type == ZMQ_ROUTER || socket->type == ZMQ_DEALER) {
        TRY(zap_handler_secure_socket(self->zap, socket->handle, socket->type == ZMQ_ROUTER));
        socket->form.is_encrypted = self->zap->security.level == SECURITY_ENCRYPTED;
    }
    /* The serials start at random, so that a frame of one key cannot pass for a bracket. */
    if (socket->form.is_encrypted)
        randombytes_buf(&socket->form.bracket_serial, sizeof socket->form.bracket_serial);
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = &socket->signalled};
    if (epoll_ctl(self->epoll, EPOLL_CTL_ADD, descriptor, &interest) != 0)
        return tcp_fail("cannot open a socket");
    return CORF_OK;
}

corf_status tcp_context_open(tcp_context *self, int type, peer_id peer, tcp_socket **result)
{
    tcp_socket *socket = list_room(&self->sockets, 1) ? malloc(sizeof *socket) : NULL;
    if (socket == NULL)
        return fail_no_memory();
    *socket = (tcp_socket){.handle = zmq_socket(self->handle, type),
                           .type = type,
                           .peer = peer,
                           .pool = self->pool,
                           .signalled = true};
    corf_status status = set_up(self, socket);
    if (status != CORF_OK) {
        if (socket->handle != NULL)
            zmq_close(socket->handle);
        free(socket);
        return status;
    }
    zmq_setsockopt(socket->handle, ZMQ_MAXMSGSIZE, &(int64_t){MAX_FRAME_BYTES}, sizeof(int64_t));
    tcp_socket_set(socket, ZMQ_LINGER, 0);
    tcp_socket_set(socket, ZMQ_SNDHWM, MOST_QUEUED);
    tcp_socket_set(socket, ZMQ_RECONNECT_IVL, 20);
    tcp_socket_set(socket, ZMQ_RECONNECT_IVL_MAX, 200);
    *result = self->sockets.items[self->sockets.count++] = socket;
    return CORF_OK;
}

corf_status tcp_context_monitor(tcp_context *self, tcp_socket *socket, int events)
{
    ASSERT(socket->monitor == NULL);
    tcp_socket *monitor = NULL;
    char url[64];
    snprintf(url, sizeof url, "inproc://monitor-%zu", self->sockets.count);
    TRY(tcp_context_open(self, ZMQ_PAIR, socket->peer, &monitor));
    tcp_socket_set(monitor, ZMQ_RCVHWM, 0);
    if (zmq_socket_monitor(socket->handle, url, events) != 0 ||
        zmq_connect(monitor->handle, url) != 0)
        return tcp_fail("cannot watch a socket");
    socket->monitor = monitor;
    return CORF_OK;
}

bool tcp_context_receive(tcp_context *self, tcp_reader *read, void *owner, packet *received)
{
    for (size_t tried = 0; tried < self->sockets.count; tried++) {
        self->turn = (self->turn + 1) % self->sockets.count;
        tcp_socket *socket = self->sockets.items[self->turn];
        if (!socket->signalled)
            continue;
        socket->signalled = false;
        if (read(owner, socket, received)) {
            socket->signalled = true; /* ZeroMQ signals again only once it has been read dry. */
            return true;
        }
    }
    return false;
}
