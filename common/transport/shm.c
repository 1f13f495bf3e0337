/* A connection is hot while it is in use, and only hot ones are looked at. Any other has asked its
 * peer to ring, by a byte on the socket. So a thousand quiet connections cost nothing, and two busy
 * processes exchange packets without a system call. */
#include "common/transport.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/shm_ring.h"
#include "common/shm_socket.h"

enum { SHM_VERSION = 1, MOST_QUEUED = 4096, MOST_KEPT_HOT = 8 };
enum side { DIALLER, ANSWERER };
enum wish { FOR_BYTES = 1, FOR_ROOM = 2 };

/* An accepted connection's id has this bit, its place below it and a serial number above. */
#define PEER_SHARED (PEER_ACCEPTED << 1)

/* The shared memory, by side. */
typedef struct meeting {
    struct {
        _Alignas(2 * SHM_LINE) atomic_uint wishes; /* what it wants to be rung for */
    } of[2];
    atomic_uchar answered;
    shm_ring from[2];
} meeting;

typedef struct connection {
    peer_id peer;
    int socket;
    enum side side;
    meeting *shared; /* NULL until the caller's greeting has come */
    shm_end reader, writer;
    LIST(packet) queue; /* what the ring had no room for */
    bool hot, ended;
} connection;

typedef struct place {
    connection *open;
    bool ruled_out; /* of a dialled peer: it is TCP's */
} place;

typedef LIST(place) places;

typedef struct shm {
    transport base;
    buffer_pool *pool;
    const resolver *names;
    shm_greeting greeting;
    int epoll, listener;
    places dialled, accepted;
    uint64_t serial;
    LIST(connection *) hot; /* has room for all */
    size_t connections, turn;
    bool called;           /* someone may be waiting to be accepted */
    atomic_bool signalled; /* a peer has rung, called or gone */
} shm;

static place *place_of(const shm *self, peer_id peer)
{
    const places *among = peer < PEER_ACCEPTED ? &self->dialled : &self->accepted;
    return (uint32_t)peer < among->count ? &among->items[(uint32_t)peer] : NULL;
}

static void cool(shm *self, connection *one)
{
    for (size_t i = 0; one->hot && i < self->hot.count; i++)
        if (self->hot.items[i] == one) {
            list_remove(&self->hot, i, 1);
            one->hot = false;
        }
}

static void warm(shm *self, connection *one)
{
    if (!one->hot)
        self->hot.items[self->hot.count++] = one;
    one->hot = true;
}

static void disconnect(shm *self, connection *one)
{
    if (one == NULL)
        return;
    /* One that was never answered was refused, and TCP will tell why. */
    bool refused = one->side == DIALLER && !one->shared->answered;
    *place_of(self, one->peer) = (place){.ruled_out = refused || one->reader.broken};
    cool(self, one);
    self->connections--;
    epoll_ctl(self->epoll, EPOLL_CTL_DEL, one->socket, NULL);
    close(one->socket);
    if (one->shared != NULL)
        munmap(one->shared, sizeof *one->shared);
    shm_ring_abandon(&one->reader);
    EACH (queued, &one->queue)
        packet_drop(queued);
    free(one->queue.items);
    free(one);
}

/* What is in a ring still arrives. Only the coordinator lingers, and it has no rings. */
static void free_transport(transport *base, nanoseconds linger)
{
    (void)linger;
    shm *self = (shm *)base;
    EACH (one, &self->dialled)
        disconnect(self, one->open);
    EACH (one, &self->accepted)
        disconnect(self, one->open);
    if (self->listener >= 0)
        close(self->listener);
    close(self->epoll);
    free(self->dialled.items);
    free(self->accepted.items);
    free(self->hot.items);
    free(self);
}

/* ---- Connecting ---- */

/* Takes the socket. The peer's place must exist. */
static connection *add_connection(shm *self, peer_id peer, int socket)
{
    connection *made = calloc(1, sizeof *made);
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = made};
    if (made == NULL || !list_room(&self->hot, self->connections + 1) ||
        epoll_ctl(self->epoll, EPOLL_CTL_ADD, socket, &interest) != 0) {
        free(made);
        close(socket);
        return NULL;
    }
    *made = (connection){
        .peer = peer, .socket = socket, .side = peer < PEER_ACCEPTED ? DIALLER : ANSWERER};
    self->connections++;
    return place_of(self, peer)->open = made;
}

static void attach(connection *one, meeting *shared)
{
    one->shared = shared;
    one->writer.ring = &shared->from[one->side];
    one->reader.ring = &shared->from[!one->side];
}

static bool dial(shm *self, peer_id peer)
{
    const endpoints *remote = resolver_find(self->names, peer, &(unsigned){0});
    void *memory;
    int socket = shm_socket_dial(&remote->items[0], &self->greeting, &memory);
    connection *made = socket >= 0 ? add_connection(self, peer, socket) : NULL;
    if (made != NULL)
        attach(made, memory);
    else if (socket >= 0)
        munmap(memory, sizeof(meeting));
    return made != NULL;
}

/* On the edge only, or a caller for whom there is no descriptor would keep the owner awake. */
static corf_status listen_at(transport *base, endpoint *at, bool watch)
{
    shm *self = (shm *)base;
    self->listener = watch ? -1 : shm_socket_listen(at);
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET};
    if (self->listener >= 0 && epoll_ctl(self->epoll, EPOLL_CTL_ADD, self->listener, &interest)) {
        close(self->listener);
        self->listener = -1;
    }
    return CORF_OK; /* without it, callers use TCP */
}

static void accept_callers(shm *self)
{
    for (int socket; (socket = shm_socket_accept(self->listener)) >= 0;) {
        size_t at = 0;
        while (at < self->accepted.count && self->accepted.items[at].open != NULL)
            at++;
        if (at < self->accepted.count || list_push(&self->accepted, (place){0}))
            add_connection(self, ++self->serial * (PEER_SHARED << 1) | PEER_SHARED | at, socket);
        else
            close(socket);
    }
    /* No edge will tell that there are descriptors again, and a caller never dials twice. */
    self->called = errno != EAGAIN;
}

static void answer(shm *self, connection *one)
{
    meeting *shared = shm_socket_answer(one->socket, &self->greeting);
    if (shared != NULL) {
        attach(one, shared);
        shared->answered = true;
        warm(self, one);
    } else if (errno != EAGAIN) {
        disconnect(self, one);
    }
}

static void hear_bell(shm *self, connection *one)
{
    ssize_t heard = recv(one->socket, &(char){0}, 1, 0);
    one->ended |= heard == 0 || (heard < 0 && errno != EAGAIN && errno != EINTR);
    warm(self, one);
}

static void attend(shm *self)
{
    self->signalled = false;
    struct epoll_event events[64];
    int count = epoll_wait(self->epoll, events, COUNT_OF(events), 0);
    for (int i = 0; i < count; i++) {
        connection *one = events[i].data.ptr;
        if (one == NULL)
            self->called = true;
        else if (one->shared == NULL)
            answer(self, one);
        else
            hear_bell(self, one);
    }
}

/* ---- Sending and receiving ---- */

/* Changing nothing, but as a write, orders this after what was done. So either the peer sees that
 * in rest(), or this sees its wish. */
static void ring(connection *one, enum wish done)
{
    atomic_uint *wishes = &one->shared->of[!one->side].wishes;
    if (atomic_fetch_or(wishes, 0) & done && atomic_exchange(wishes, 0) != 0)
        send(one->socket, "", 1, MSG_NOSIGNAL);
}

static void write_queue(connection *one)
{
    uint64_t before = one->writer.position;
    size_t count = 0;
    while (count < one->queue.count && shm_ring_write(&one->writer, &one->queue.items[count]))
        packet_drop(&one->queue.items[count++]);
    list_remove(&one->queue, 0, count);
    if (one->writer.position != before)
        ring(one, FOR_BYTES);
}

static connection *link_to(shm *self, const packet *sent)
{
    while (self->dialled.count <= sent->peer)
        if (!list_push(&self->dialled, (place){0}))
            return NULL;
    place *at = place_of(self, sent->peer);
    if (at->open == NULL && !at->ruled_out)
        at->ruled_out = !dial(self, sent->peer);
    return at->open;
}

static connection *caller(const shm *self, peer_id peer)
{
    connection *one = place_of(self, peer) != NULL ? place_of(self, peer)->open : NULL;
    return one != NULL && one->peer == peer ? one : NULL;
}

static bool send_packet(transport *base, const packet *sent)
{
    shm *self = (shm *)base;
    bool accepted = sent->peer & PEER_SHARED;
    if (sent->peer == PEER_COORDINATOR || (sent->peer >= PEER_ACCEPTED && !accepted))
        return false;
    connection *one = accepted ? caller(self, sent->peer) : link_to(self, sent);
    if (one == NULL)
        return accepted;
    if (one->queue.count < MOST_QUEUED && list_push(&one->queue, *sent))
        packet_hold(sent);
    write_queue(one);
    warm(self, one);
    return true;
}

static void hang_up(transport *base, peer_id peer)
{
    shm *self = (shm *)base;
    if (peer >= self->dialled.count)
        return;
    disconnect(self, place_of(self, peer)->open);
    place_of(self, peer)->ruled_out = false;
}

static bool stirs(const connection *one)
{
    return shm_ring_has_bytes(&one->reader) ||
           (one->queue.count > 0 && shm_ring_has_room(&one->writer));
}

/* Asks to be rung. False if that came too late. */
static bool rest(connection *one)
{
    atomic_store(&one->shared->of[one->side].wishes,
                 FOR_BYTES | (one->queue.count > 0 ? FOR_ROOM : 0));
    return !stirs(one);
}

static bool serve(shm *self, connection *one, packet *received)
{
    write_queue(one);
    uint64_t before = one->reader.position;
    bool whole = shm_ring_read(&one->reader, self->pool, received);
    if (one->reader.position != before)
        ring(one, FOR_ROOM);
    received->peer = one->peer;
    return whole;
}

static bool is_over(const connection *one)
{
    return one->reader.broken || one->writer.broken || (one->ended && !stirs(one));
}

/* One packet from each in turn. What is over is closed here, since a busy owner never rests. */
static bool serve_all(shm *self, packet *received)
{
    for (size_t tried = self->hot.count; tried > 0 && self->hot.count > 0; tried--) {
        connection *one = self->hot.items[self->turn++ % self->hot.count];
        if (serve(self, one, received))
            return true;
        if (is_over(one))
            disconnect(self, one);
    }
    return false;
}

/* False if there is more to do. The longest hot cool first, or quiet ones could stay for ever. */
static bool rest_all(shm *self)
{
    bool resting = true;
    for (size_t i = 0; i < self->hot.count;) {
        connection *one = self->hot.items[i];
        bool rests = rest(one);
        resting &= rests;
        if (rests && self->hot.count > MOST_KEPT_HOT)
            cool(self, one);
        else
            i++;
    }
    return resting;
}

static bool receive_packet(transport *base, packet *received)
{
    shm *self = (shm *)base;
    if (self->signalled)
        attend(self);
    if (self->called)
        accept_callers(self);
    do {
        if (serve_all(self, received))
            return true;
    } while (!rest_all(self));
    return false;
}

static bool look(transport *base, bool again)
{
    shm *self = (shm *)base;
    if (!again)
        return !rest_all(self);
    bool found = false;
    EACH (hot, &self->hot) {
        atomic_uint *wishes = &(*hot)->shared->of[(*hot)->side].wishes;
        if (*wishes != 0)
            atomic_store_explicit(wishes, 0, memory_order_relaxed);
        found |= stirs(*hot);
    }
    return found;
}

corf_status transport_shm(buffer_pool *pool, const trust *given, resolver *names, int epoll,
                          transport **made)
{
    shm *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self =
        (shm){.base = {listen_at, send_packet, hang_up, NULL, receive_packet, look, free_transport},
              .pool = pool,
              .names = names,
              .greeting = {.version = SHM_VERSION, .size = sizeof(meeting)},
              .epoll = epoll_create1(EPOLL_CLOEXEC),
              .listener = -1};
    if (given->level != TRUST_OPEN)
        secret_derive(&given->secret, "shared memory", self->greeting.key);
    struct epoll_event interest = {.events = EPOLLIN, .data.ptr = &self->signalled};
    if (self->epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, self->epoll, &interest) != 0) {
        corf_status status = fail(CORF_LIMIT, "cannot set up networking: %s", strerror(errno));
        free_transport(&self->base, 0);
        return status;
    }
    *made = &self->base;
    return CORF_OK;
}
