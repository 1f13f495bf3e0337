/* A connection is hot while it is in use, and only hot ones are polled. Any other has asked its
 * peer to ring the doorbell, which is a byte on the socket. So a thousand quiet connections cost
 * nothing, and two busy processes exchange packets without a system call. */
#include "common/transport/shm.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/transport/shm_ring.h"
#include "common/transport/shm_socket.h"

enum { SHM_VERSION = 2, MOST_QUEUED = 4096, MOST_KEPT_HOT = 8 };
enum side { DIALLER, ANSWERER };
enum wakeup { FOR_BYTES = 1, FOR_ROOM = 2 };

/* An accepted connection's id has this bit, its index below it and a serial number above. */
#define PEER_SHARED (PEER_ACCEPTED << 1)

/* The shared memory. Both arrays are by side, and each side writes to its own ring. */
typedef struct shm_region {
    struct {
        _Alignas(2 * SHM_LINE) atomic_uint wakeups; /* what it wants to be rung for */
    } sides[2];
    atomic_uchar answered;
    shm_ring rings[2];
    shm_loan_area loans;
} shm_region;

typedef struct shm_connection {
    peer_id peer;
    int socket;
    enum side side;
    shm_region *shared; /* NULL until the caller's greeting has come */
    buffer *mapping;    /* unmaps that, once no frame on loan is left */
    shm_end reader, writer;
    packet_list queue; /* what the ring had no room for */
    bool hot, ended;
} shm_connection;

typedef struct shm_peer {
    shm_connection *open;
    bool uses_tcp; /* a dialled peer that shared memory does not reach */
} shm_peer;

typedef LIST(shm_peer) shm_peers;

typedef struct shm_transport {
    transport base;
    buffer_pool *pool;
    const resolver *names;
    shm_greeting greeting;
    int epoll, listener;
    shm_peers dialled, accepted;
    uint64_t serial;
    LIST(shm_connection *) hot; /* always has room for every connection */
    size_t connections, turn;
    bool has_callers;      /* someone may be waiting to be accepted */
    atomic_bool signalled; /* a peer has rung, called or gone */
} shm_transport;

static shm_peer *peer_entry(const shm_transport *self, peer_id peer)
{
    const shm_peers *entries = peer < PEER_ACCEPTED ? &self->dialled : &self->accepted;
    return (uint32_t)peer < entries->count ? &entries->items[(uint32_t)peer] : NULL;
}

static void make_cold(shm_transport *self, shm_connection *connection)
{
    for (size_t i = 0; connection->hot && i < self->hot.count; i++)
        if (self->hot.items[i] == connection) {
            list_remove(&self->hot, i, 1);
            connection->hot = false;
        }
}

static void make_hot(shm_transport *self, shm_connection *connection)
{
    ASSERT(connection->shared != NULL && (connection->hot || self->hot.count < self->hot.capacity));
    if (!connection->hot)
        self->hot.items[self->hot.count++] = connection;
    connection->hot = true;
}

static void disconnect(shm_transport *self, shm_connection *connection)
{
    if (connection == NULL)
        return;
    /* A connection that was never answered was refused, and TCP will tell why. */
    bool refused =
        connection->side == DIALLER && connection->shared != NULL && !connection->shared->answered;
    *peer_entry(self, connection->peer) =
        (shm_peer){.uses_tcp = refused || connection->reader.broken};
    make_cold(self, connection);
    self->connections--;
    epoll_ctl(self->epoll, EPOLL_CTL_DEL, connection->socket, NULL);
    close(connection->socket);
    buffer_drop(connection->mapping);
    shm_ring_abandon(&connection->reader);
    packet_list_free(&connection->queue);
    free(connection);
}

/* What is in a ring still arrives. Only the coordinator lingers, and it has no rings. */
static void free_transport(transport *base, nanoseconds linger)
{
    (void)linger;
    shm_transport *self = (shm_transport *)base;
    EACH (entry, &self->dialled)
        disconnect(self, entry->open);
    EACH (entry, &self->accepted)
        disconnect(self, entry->open);
    ASSERT(self->connections == 0 && self->hot.count == 0);
    if (self->listener >= 0)
        close(self->listener);
    close(self->epoll);
    free(self->dialled.items);
    free(self->accepted.items);
    free(self->hot.items);
    free(self);
}

/* ---- Connecting ---- */

/* Takes over the socket. The peer's entry must exist. */
static shm_connection *add_connection(shm_transport *self, peer_id peer, int socket)
{
    shm_connection *connection = calloc(1, sizeof *connection);
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = connection};
    if (connection == NULL || !list_room(&self->hot, self->connections + 1) ||
        epoll_ctl(self->epoll, EPOLL_CTL_ADD, socket, &interest) != 0) {
        free(connection);
        close(socket);
        return NULL;
    }
    *connection = (shm_connection){
        .peer = peer, .socket = socket, .side = peer < PEER_ACCEPTED ? DIALLER : ANSWERER};
    self->connections++;
    ASSERT(peer_entry(self, peer)->open == NULL);
    return peer_entry(self, peer)->open = connection;
}

static void unmap(void *data)
{
    munmap(*(shm_region **)data, sizeof(shm_region));
}

/* Takes over the memory. `connection` may be NULL. */
static bool attach(shm_transport *self, shm_connection *connection, shm_region *shared)
{
    buffer *mapping = connection != NULL ? buffer_take(self->pool, sizeof(shm_region *)) : NULL;
    if (mapping == NULL) {
        unmap(&shared);
        disconnect(self, connection);
        return false;
    }
    *(shm_region **)mapping->data = shared;
    mapping->finish = unmap;
    connection->shared = shared;
    connection->mapping = mapping;
    connection->writer.ring = &shared->rings[connection->side];
    connection->reader.ring = &shared->rings[!connection->side];
    if (connection->side == ANSWERER)
        connection->writer.loans = (shm_loans){&shared->loans, mapping};
    else if (self->base.borrows)
        connection->reader.loans = (shm_loans){&shared->loans, mapping};
    return true;
}

static bool dial(shm_transport *self, peer_id peer)
{
    const endpoints *remote = resolver_find(self->names, peer, &(unsigned){0});
    void *memory;
    int socket = shm_socket_dial(&remote->items[0], &self->greeting, &memory);
    return socket >= 0 && attach(self, add_connection(self, peer, socket), memory);
}

/* The listener is edge-triggered. Otherwise a caller for whom there is no descriptor would keep the
 * owner awake. */
static corf_status listen_at(transport *base, endpoint *where, bool watch)
{
    shm_transport *self = (shm_transport *)base;
    self->listener = watch ? -1 : shm_socket_listen(where);
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET};
    if (self->listener >= 0 && epoll_ctl(self->epoll, EPOLL_CTL_ADD, self->listener, &interest)) {
        close(self->listener);
        self->listener = -1;
    }
    return CORF_OK; /* Without a listener, callers use TCP. */
}

static void accept_callers(shm_transport *self)
{
    for (int socket; (socket = shm_socket_accept(self->listener)) >= 0;) {
        size_t index = 0;
        while (index < self->accepted.count && self->accepted.items[index].open != NULL)
            index++;
        if (index < self->accepted.count || list_push(&self->accepted, (shm_peer){0}))
            add_connection(self, ++self->serial * (PEER_SHARED << 1) | PEER_SHARED | index, socket);
        else
            close(socket);
    }
    /* No edge will tell that there are descriptors again, and a caller never dials twice. */
    self->has_callers = errno != EAGAIN;
}

static void answer(shm_transport *self, shm_connection *connection)
{
    shm_region *shared = shm_socket_answer(connection->socket, &self->greeting);
    if (shared == NULL && errno != EAGAIN)
        disconnect(self, connection);
    if (shared == NULL || !attach(self, connection, shared))
        return;
    shared->answered = true;
    make_hot(self, connection);
}

static void read_doorbell(shm_transport *self, shm_connection *connection)
{
    ssize_t heard = recv(connection->socket, &(char){0}, 1, 0);
    connection->ended |= heard == 0 || (heard < 0 && errno != EAGAIN && errno != EINTR);
    make_hot(self, connection);
}

static void handle_signals(shm_transport *self)
{
    self->signalled = false;
    struct epoll_event events[64];
    int count = epoll_wait(self->epoll, events, COUNT_OF(events), 0);
    for (int i = 0; i < count; i++) {
        shm_connection *connection = events[i].data.ptr;
        if (connection == NULL)
            self->has_callers = true;
        else if (connection->shared == NULL)
            answer(self, connection);
        else
            read_doorbell(self, connection);
    }
}

/* ---- Sending and receiving ---- */

/* The read-modify-write changes nothing, but it orders the read of `wakeups` after the change to
 * the ring. So either the peer sees that change in arm_doorbell(), or this sees its request. */
static void ring_doorbell(shm_connection *connection, enum wakeup reason)
{
    atomic_uint *wakeups = &connection->shared->sides[!connection->side].wakeups;
    if (atomic_fetch_or(wakeups, 0) & reason && atomic_exchange(wakeups, 0) != 0)
        send(connection->socket, "", 1, MSG_NOSIGNAL);
}

static void write_queue(shm_connection *connection)
{
    uint64_t before = connection->writer.position;
    size_t count = 0;
    while (count < connection->queue.count &&
           shm_ring_write(&connection->writer, &connection->queue.items[count]))
        packet_drop(&connection->queue.items[count++]);
    list_remove(&connection->queue, 0, count);
    if (connection->writer.position != before)
        ring_doorbell(connection, FOR_BYTES);
}

static shm_connection *dialled_connection(shm_transport *self, const packet *outgoing)
{
    while (self->dialled.count <= outgoing->peer)
        if (!list_push(&self->dialled, (shm_peer){0}))
            return NULL;
    shm_peer *entry = peer_entry(self, outgoing->peer);
    if (entry->open == NULL && !entry->uses_tcp && !dial(self, outgoing->peer)) {
        entry->uses_tcp = true;
        return NULL;
    }
    return entry->open;
}

static shm_connection *accepted_connection(const shm_transport *self, peer_id peer)
{
    const shm_peer *entry = peer_entry(self, peer);
    return entry != NULL && entry->open != NULL && entry->open->peer == peer ? entry->open : NULL;
}

static bool send_packet(transport *base, const packet *outgoing)
{
    shm_transport *self = (shm_transport *)base;
    bool accepted = outgoing->peer & PEER_SHARED;
    if (outgoing->peer == PEER_COORDINATOR || (outgoing->peer >= PEER_ACCEPTED && !accepted))
        return false;
    shm_connection *connection =
        accepted ? accepted_connection(self, outgoing->peer) : dialled_connection(self, outgoing);
    if (connection == NULL)
        return accepted;
    if (connection->queue.count < MOST_QUEUED)
        (void)packet_list_add(&connection->queue, outgoing);
    write_queue(connection);
    make_hot(self, connection);
    return true;
}

static slice lend(transport *base, peer_id peer, size_t size)
{
    shm_transport *self = (shm_transport *)base;
    shm_connection *connection = peer & PEER_SHARED ? accepted_connection(self, peer) : NULL;
    return connection != NULL ? shm_loans_lend(&connection->writer.loans, self->pool, size)
                              : (slice){0};
}

static void hang_up(transport *base, peer_id peer)
{
    shm_transport *self = (shm_transport *)base;
    if (peer >= self->dialled.count)
        return;
    disconnect(self, peer_entry(self, peer)->open);
    peer_entry(self, peer)->uses_tcp = false;
}

static bool has_work(const shm_connection *connection)
{
    return shm_ring_has_bytes(&connection->reader) ||
           (connection->queue.count > 0 && shm_ring_has_room(&connection->writer));
}

/* Asks the peer to ring. False if work has come meanwhile, for which it may not ring. */
static bool arm_doorbell(shm_connection *connection)
{
    atomic_store(&connection->shared->sides[connection->side].wakeups,
                 FOR_BYTES | (connection->queue.count > 0 ? FOR_ROOM : 0));
    return !has_work(connection);
}

static bool serve(shm_transport *self, shm_connection *connection, packet *received)
{
    write_queue(connection);
    uint64_t before = connection->reader.position;
    bool whole = shm_ring_read(&connection->reader, self->pool, received);
    if (connection->reader.position != before)
        ring_doorbell(connection, FOR_ROOM);
    received->peer = connection->peer;
    return whole;
}

static bool is_over(const shm_connection *connection)
{
    return connection->reader.broken || connection->writer.broken ||
           (connection->ended && !has_work(connection));
}

/* Takes one packet from each hot connection in turn. Those that have ended are closed here, since a
 * busy owner never gets as far as arm_all(). */
static bool serve_all(shm_transport *self, packet *received)
{
    for (size_t tried = self->hot.count; tried > 0 && self->hot.count > 0; tried--) {
        shm_connection *connection = self->hot.items[self->turn++ % self->hot.count];
        if (serve(self, connection, received))
            return true;
        if (is_over(connection))
            disconnect(self, connection);
    }
    return false;
}

/* Returns false if there is more to do. Those that have been hot for longest go cold first, or
 * quiet ones could stay hot for ever. */
static bool arm_all(shm_transport *self)
{
    bool all_armed = true;
    for (size_t i = 0; i < self->hot.count;) {
        shm_connection *connection = self->hot.items[i];
        bool is_armed = arm_doorbell(connection);
        all_armed &= is_armed;
        if (is_armed && self->hot.count > MOST_KEPT_HOT)
            make_cold(self, connection);
        else
            i++;
    }
    return all_armed;
}

static bool receive_packet(transport *base, packet *received)
{
    shm_transport *self = (shm_transport *)base;
    if (self->signalled)
        handle_signals(self);
    if (self->has_callers)
        accept_callers(self);
    do {
        if (serve_all(self, received))
            return true;
    } while (!arm_all(self));
    return false;
}

static bool poll_hot(transport *base, bool again)
{
    shm_transport *self = (shm_transport *)base;
    if (!again)
        return !arm_all(self);
    bool found = false;
    EACH (hot, &self->hot) {
        atomic_uint *wakeups = &(*hot)->shared->sides[(*hot)->side].wakeups;
        if (*wakeups != 0)
            atomic_store_explicit(wakeups, 0, memory_order_relaxed);
        found |= has_work(*hot);
    }
    return found;
}

corf_status transport_shm(buffer_pool *pool, const security *settings, resolver *names, int epoll,
                          transport **result)
{
    shm_transport *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self = (shm_transport){.base = {.listen = listen_at,
                                     .send = send_packet,
                                     .lend = lend,
                                     .hang_up = hang_up,
                                     .receive = receive_packet,
                                     .poll = poll_hot,
                                     .free = free_transport},
                            .pool = pool,
                            .names = names,
                            .greeting = {.version = SHM_VERSION, .size = sizeof(shm_region)},
                            .epoll = epoll_create1(EPOLL_CLOEXEC),
                            .listener = -1};
    if (settings->level != SECURITY_OPEN)
        secret_derive(&settings->secret, "shared memory", self->greeting.key);
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = &self->signalled};
    if (self->epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, self->epoll, &interest) != 0) {
        corf_status status = fail(CORF_LIMIT, "cannot set up networking: %s", strerror(errno));
        free_transport(&self->base, 0);
        return status;
    }
    *result = &self->base;
    return CORF_OK;
}
