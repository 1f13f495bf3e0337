/* The communicator's thread. Whoever holds the lock may use the network, so a caller sends its own
 * messages, and while it has to wait anyway it listens in the thread's place. That saves two
 * wake-ups a round trip. The thread covers the time in between: acknowledgements, queued pushes
 * and heartbeats. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/forking.h"
#include "common/network.h"
#include "common/text.h"
#include "common/thread.h"
#include "communicator/driver.h"

/* A flood must not keep heartbeats, deadlines and callers waiting. The thread takes the rest. */
enum { MOST_AT_ONCE = 1024 };

typedef struct thread_driver {
    driver base;
    corf_comm *comm;
    pthread_mutex_t *lock;
    network *net;
    listening port;
    pthread_t thread;
    pthread_cond_t changed; /* for callers that wait while another listens */
    int epoll, timer;       /* the thread sleeps on the network and on the timer */
    nanoseconds armed_for;
    uint64_t wakes;
    bool started, listening, halted;
} thread_driver;

static struct timespec to_timespec(nanoseconds time)
{
    return (struct timespec){time / SECOND, time % SECOND};
}

static nanoseconds now(driver *base)
{
    (void)base;
    return clock_now();
}

static void arm(thread_driver *self, nanoseconds time)
{
    if (time >= self->armed_for)
        return;
    self->armed_for = time;
    struct itimerspec setting = {.it_value = to_timespec(MAX(time, 1))};
    timerfd_settime(self->timer, TFD_TIMER_ABSTIME, &setting, NULL);
}

static void wake(driver *base)
{
    thread_driver *self = (thread_driver *)base;
    self->wakes++;
    pthread_cond_broadcast(&self->changed);
    if (self->listening)
        network_wake(self->net);
}

/* Returns whether waits are to end: something has arrived, or a tick has ended the communicator. */
static bool pump(thread_driver *self)
{
    outbox *out = comm_outbox(self->comm);
    uint64_t wakes = self->wakes;
    size_t arrived = 0;
    do {
        network_send(self->net, out);
        for (packet received; arrived < MOST_AT_ONCE && network_receive(self->net, &received);
             arrived++) {
            comm_receive(self->comm, &received, clock_now());
            packet_drop(&received);
            network_send(self->net, out);
        }
        nanoseconds next = comm_tick(self->comm, clock_now());
        arm(self, arrived < MOST_AT_ONCE ? next : 0);
    } while (out->packets.count > 0);
    if (arrived > 0)
        wake(&self->base);
    return self->wakes != wakes;
}

static void send_now(driver *base)
{
    thread_driver *self = (thread_driver *)base;
    if (!self->halted)
        pump(self);
}

static void set_listening(thread_driver *self, bool caller_listens)
{
    self->listening = caller_listens;
    struct epoll_event interest = {.events = caller_listens ? 0 : EPOLLIN};
    epoll_ctl(self->epoll, EPOLL_CTL_MOD, network_descriptor(self->net), &interest);
}

static void wait_until(driver *base, nanoseconds deadline)
{
    thread_driver *self = (thread_driver *)base;
    if (!self->halted && pump(self))
        return;
    if (self->listening || self->halted) {
        struct timespec until = to_timespec(deadline);
        pthread_cond_timedwait(&self->changed, self->lock, &until);
        return;
    }
    if (network_glance(self->net)) {
        pump(self);
        return;
    }
    set_listening(self, true);
    network_wait(self->net, deadline, self->lock);
    self->listening = false;
    pump(self);
    set_listening(self, false);
    pthread_cond_broadcast(&self->changed);
}

static corf_status open_port(driver *base, char public_address[ADDRESS_SIZE])
{
    thread_driver *self = (thread_driver *)base;
    endpoint at = self->port.at;
    corf_status status = network_listen(self->net, &at, false);
    address bound = endpoint_address(&at);
    address_format(&bound, public_address);
    if (status != CORF_OK)
        return fail_within(status, "cannot listen for the other trainers on %s", public_address);
    TEXT_COPY(bound.host, self->port.advertised);
    address_format(&bound, public_address);
    return forking_guard_listener(self->net, &at);
}

static void *run_thread(void *argument)
{
    thread_driver *self = argument;
    pthread_mutex_lock(self->lock);
    while (!self->halted) {
        uint64_t expirations;
        if (read(self->timer, &expirations, sizeof expirations) > 0)
            self->armed_for = NEVER;
        if (!self->listening)
            network_check(self->net);
        pump(self);
        pthread_mutex_unlock(self->lock);
        struct epoll_event event;
        epoll_wait(self->epoll, &event, 1, -1);
        pthread_mutex_lock(self->lock);
    }
    pthread_mutex_unlock(self->lock);
    return NULL;
}

static void halt(driver *base)
{
    thread_driver *self = (thread_driver *)base;
    if (self->halted)
        return;
    self->halted = true;
    wake(base);
    while (self->listening)
        pthread_cond_wait(&self->changed, self->lock);
    if (self->started) {
        self->armed_for = NEVER;
        arm(self, 0);
        pthread_mutex_unlock(self->lock);
        pthread_join(self->thread, NULL);
        pthread_mutex_lock(self->lock);
    }
    network_free(self->net, 0);
    close(self->epoll);
    close(self->timer);
}

static void free_driver(driver *base)
{
    thread_driver *self = (thread_driver *)base;
    pthread_cond_destroy(&self->changed);
    free(self);
}

static corf_status open_descriptors(thread_driver *self)
{
    self->epoll = epoll_create1(EPOLL_CLOEXEC);
    self->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    struct epoll_event interest = {.events = EPOLLIN};
    if (self->epoll < 0 || self->timer < 0 ||
        epoll_ctl(self->epoll, EPOLL_CTL_ADD, self->timer, &interest) != 0)
        return fail(CORF_LIMIT, "cannot set up the communicator: %s", strerror(errno));
    TRY(network_new(comm_outbox(self->comm)->pool, &self->port.trust, &self->net));
    if (epoll_ctl(self->epoll, EPOLL_CTL_ADD, network_descriptor(self->net), &interest) != 0)
        return fail(CORF_LIMIT, "cannot set up the communicator: %s", strerror(errno));
    return CORF_OK;
}

corf_status thread_driver_attach(corf_comm *comm, const listening *port)
{
    thread_driver *self = malloc(sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    *self = (thread_driver){.base = {now, send_now, wait_until, wake, open_port, halt, free_driver},
                            .port = *port,
                            .comm = comm,
                            .lock = comm_lock(comm),
                            .armed_for = NEVER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    pthread_mutex_lock(self->lock);
    comm_attach(comm, &self->base);
    corf_status status = open_descriptors(self);
    if (status == CORF_OK)
        status = thread_start(&self->thread, "corf-comm", run_thread, self);
    self->started = status == CORF_OK;
    if (status != CORF_OK)
        halt(&self->base);
    pthread_mutex_unlock(self->lock);
    return status;
}
