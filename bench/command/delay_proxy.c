#include "bench/command/delay_proxy.h"

#include "common/base/list.h"
#include "common/base/thread.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <unistd.h>

enum { CHUNK_BYTES = 256 << 10 };

/* The thread looks this often whether it is to stop. */
static const nanoseconds longest_sleep = 20 * MILLISECOND;

/* Bytes on their way. A chunk without any passes on the end of the stream. */
typedef struct delayed_chunk {
    nanoseconds due;
    int to;
    size_t size;
    char *bytes;
} delayed_chunk;

/* A listener, or one end of a proxied connection. */
typedef struct proxy_socket {
    int descriptor;
    int other_end; /* -1 for a listener. */
    uint16_t port; /* A listener's. */
} proxy_socket;

struct delay_proxy {
    nanoseconds delay;
    LIST(proxy_socket) sockets;
    LIST(struct pollfd) polled; /* In the same order. One whose stream has ended is -1. */
    LIST(delayed_chunk) chunks; /* The delay is constant, so they are in the order of `due`. */
    pthread_t thread;
    bool is_running;
    atomic_bool is_stopping;
    char scratch[CHUNK_BYTES];
};

static struct sockaddr_in place_of(const char *host, uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(host)}};
}

static bool has_room_for_sockets(delay_proxy *self, size_t count)
{
    return list_room(&self->sockets, count) && list_room(&self->polled, count);
}

static void add_socket(delay_proxy *self, proxy_socket added)
{
    setsockopt(added.descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    self->sockets.items[self->sockets.count++] = added;
    self->polled.items[self->polled.count++] = (struct pollfd){added.descriptor, POLLIN, 0};
}

/* A caller that cannot be served is hung up on, and dials again. */
static void accept_caller(delay_proxy *self, proxy_socket listener)
{
    int caller = accept4(listener.descriptor, NULL, NULL, SOCK_CLOEXEC);
    if (caller < 0)
        return;
    struct sockaddr_in place = place_of("127.0.0.1", listener.port);
    int daemon = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (daemon >= 0 && connect(daemon, (struct sockaddr *)&place, sizeof place) == 0 &&
        has_room_for_sockets(self, 2)) {
        add_socket(self, (proxy_socket){caller, daemon, 0});
        add_socket(self, (proxy_socket){daemon, caller, 0});
        return;
    }
    close(caller);
    if (daemon >= 0)
        close(daemon);
}

static void receive_chunk(delay_proxy *self, size_t index)
{
    const proxy_socket *from = &self->sockets.items[index];
    ssize_t size = recv(from->descriptor, self->scratch, sizeof self->scratch, 0);
    delayed_chunk chunk = {.due = clock_now() + self->delay, .to = from->other_end};
    if (size > 0 && (chunk.bytes = malloc((size_t)size)) != NULL)
        memcpy(chunk.bytes, self->scratch, chunk.size = (size_t)size);
    bool is_queued = list_push(&self->chunks, chunk);
    if (!is_queued) {
        free(chunk.bytes);
        shutdown(chunk.to, SHUT_WR);
    }
    if (!is_queued || chunk.size == 0)
        self->polled.items[index].fd = -1;
}

/* Returns how long it is until the next chunk is due. */
static nanoseconds send_due_chunks(delay_proxy *self)
{
    nanoseconds now = clock_now();
    size_t sent = 0;
    for (; sent < self->chunks.count && self->chunks.items[sent].due <= now; sent++) {
        const delayed_chunk *chunk = &self->chunks.items[sent];
        if (chunk->size == 0 ||
            send(chunk->to, chunk->bytes, chunk->size, MSG_NOSIGNAL) != (ssize_t)chunk->size)
            shutdown(chunk->to, SHUT_WR);
        free(chunk->bytes);
    }
    list_remove(&self->chunks, 0, sent);
    return self->chunks.count > 0 ? MAX(self->chunks.items[0].due - clock_now(), 0) : NEVER;
}

static void *run(void *context)
{
    delay_proxy *self = context;
    while (!self->is_stopping) {
        nanoseconds next = send_due_chunks(self);
        struct timespec wait = {.tv_nsec = MIN(next, longest_sleep)};
        if (ppoll(self->polled.items, self->polled.count, &wait, NULL) <= 0)
            continue;
        for (size_t i = 0; i < self->polled.count; i++) {
            if (self->polled.items[i].revents == 0)
                continue;
            if (self->sockets.items[i].other_end < 0)
                accept_caller(self, self->sockets.items[i]);
            else
                receive_chunk(self, i);
        }
    }
    return NULL;
}

static corf_status listen_on(delay_proxy *self, uint16_t port)
{
    if (!has_room_for_sockets(self, 1))
        return bench_fail_no_memory();
    struct sockaddr_in place = place_of(DELAY_PROXY_HOST, port);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener >= 0) {
        add_socket(self, (proxy_socket){listener, -1, port});
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    }
    if (listener < 0 || bind(listener, (struct sockaddr *)&place, sizeof place) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        return bench_fail(CORF_IO, "the proxy cannot listen on %s:%u: %s", DELAY_PROXY_HOST, port,
                          strerror(errno));
    return CORF_OK;
}

corf_status delay_proxy_new(const uint16_t *ports, size_t count, nanoseconds delay,
                            delay_proxy **result)
{
    delay_proxy *self = *result = calloc(1, sizeof *self);
    if (self == NULL)
        return bench_fail_no_memory();
    self->delay = delay;
    for (size_t i = 0; i < count; i++)
        TRY(listen_on(self, ports[i]));
    corf_status status = thread_start(&self->thread, "corf-proxy", run, self);
    self->is_running = status == CORF_OK;
    return self->is_running ? CORF_OK : corf_set_error(status, error_text());
}

void delay_proxy_free(delay_proxy *self)
{
    if (self == NULL)
        return;
    self->is_stopping = true;
    if (self->is_running)
        pthread_join(self->thread, NULL);
    EACH (open, &self->sockets)
        close(open->descriptor);
    EACH (chunk, &self->chunks)
        free(chunk->bytes);
    free(self->sockets.items);
    free(self->polled.items);
    free(self->chunks.items);
    free(self);
}
