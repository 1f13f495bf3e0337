#include "communicator/thread_driver.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/base/thread.h"
#include "common/net/network.h"
#include "common/transport/forking.h"

/* A flood must not keep heartbeats, deadlines and callers waiting. The thread takes the rest. */
enum { MOST_AT_ONCE = 1024 };

typedef struct thread_driver {
    driver base;
    corf_comm *comm;
    owned_lock *lock;
    network *net;
    listening port;
    pthread_t thread;
    pthread_cond_t changed; /* Callers wait on this while another polls. */
    int epoll, timer;       /* The thread sleeps on the network and on the timer. */
    nanoseconds armed_for;
    uint64_t wakes;
    bool started, halted;
    bool caller_polls; /* A waiting caller watches the network, and the thread does not. */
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
    if (self->caller_polls)
        network_wake(self->net);
}

/* Returns whether waits are to end: something has arrived, or a tick has ended the communicator. */
static bool pump(thread_driver *self)
{
    outbox *out = &self->comm->core.out;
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

static void set_caller_polls(thread_driver *self, bool caller_polls)
{
    self->caller_polls = caller_polls;
    struct epoll_event interest = {.events = caller_polls ? 0 : EPOLLIN};
    epoll_ctl(self->epoll, EPOLL_CTL_MOD, network_descriptor(self->net), &interest);
}

static void wait_until(driver *base, nanoseconds deadline)
{
    thread_driver *self = (thread_driver *)base;
    if (!self->halted && pump(self))
        return;
    if (self->caller_polls || self->halted) {
        struct timespec until = to_timespec(deadline);
        pthread_cond_timedwait(&self->changed, &self->lock->mutex, &until);
        lock_note_holder(self->lock);
        return;
    }
    if (network_spin(self->net)) {
        pump(self);
        return;
    }
    set_caller_polls(self, true);
    network_wait(self->net, deadline, &self->lock->mutex);
    lock_note_holder(self->lock);
    self->caller_polls = false;
    pump(self);
    set_caller_polls(self, false);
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
    lock_acquire(self->lock);
    while (!self->halted) {
        uint64_t expirations;
        if (read(self->timer, &expirations, sizeof expirations) > 0)
            self->armed_for = NEVER;
        if (!self->caller_polls)
            network_check(self->net);
        pump(self);
        lock_release(self->lock);
        struct epoll_event event;
        epoll_wait(self->epoll, &event, 1, -1);
        lock_acquire(self->lock);
    }
    lock_release(self->lock);
    return NULL;
}

static void halt(driver *base)
{
    thread_driver *self = (thread_driver *)base;
    if (self->halted)
        return;
    self->halted = true;
    wake(base);
    while (self->caller_polls)
        pthread_cond_wait(&self->changed, &self->lock->mutex);
    lock_note_holder(self->lock);
    if (self->started) {
        self->armed_for = NEVER;
        arm(self, 0);
        lock_release(self->lock);
        pthread_join(self->thread, NULL);
        lock_acquire(self->lock);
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
    TRY(network_new(self->comm->core.out.pool, &self->port.security, &self->net));
    network_borrow(self->net);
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
                            .lock = &comm->core.lock,
                            .armed_for = NEVER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    lock_acquire(self->lock);
    core_attach(&comm->core, &self->base);
    corf_status status = open_descriptors(self);
    if (status == CORF_OK)
        status = thread_start(&self->thread, "corf-comm", run_thread, self);
    self->started = status == CORF_OK;
    if (status != CORF_OK)
        halt(&self->base);
    lock_release(self->lock);
    return status;
}
