#include "common/net/network.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/net/spin.h"
#include "common/transport/forking.h"
#include "common/transport/shm.h"
#include "common/transport/tcp.h"

/* A packet is offered to each transport from the last to the first, which takes every packet. The
 * first also chooses a listener's port. */
static transport_open *const transport_kinds[] = {transport_tcp, transport_shm};

enum { RECEIVES_BETWEEN_SIGNALS = 32, MOST_SKIPS = 255 };

static const nanoseconds brief_time = 20000;

struct network {
    int epoll, wake;
    resolver *names;
    transport *transports[COUNT_OF(transport_kinds)];
    size_t count, turn, receives;
    spinner spinner;
    bool last_wait_was_brief;
    unsigned skips;   /* the calls of network_spin() that are still to be skipped */
    unsigned backoff; /* how many were to be, after the last miss */
};

/* The variable may be "auto", as it is by default, or `other`. */
static corf_status read_choice(const char *variable, const char *other, bool *is_other)
{
    const char *choice = getenv(variable);
    *is_other = choice != NULL && choice[0] != '\0' && strcasecmp(choice, "auto") != 0;
    if (*is_other && strcasecmp(choice, other) != 0)
        return fail(CORF_INVALID, "%s takes auto or %s, not '%s'", variable, other, choice);
    return CORF_OK;
}

static corf_status set_up(network *net, buffer_pool *pool, const security *settings)
{
    net->epoll = epoll_create1(EPOLL_CLOEXEC);
    net->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event interest = {.events = EPOLLIN};
    if (net->epoll < 0 || net->wake < 0 ||
        epoll_ctl(net->epoll, EPOLL_CTL_ADD, net->wake, &interest) != 0)
        return fail(CORF_LIMIT, "cannot set up networking: %s", strerror(errno));
    if ((net->names = resolver_new(net->wake)) == NULL)
        return fail_no_memory();
    bool tcp_only;
    TRY(read_choice("CORF_TRANSPORT", "tcp", &tcp_only));
    TRY(read_choice("CORF_SPIN", "off", &net->spinner.off));
    for (; net->count < (tcp_only ? 1 : COUNT_OF(transport_kinds)); net->count++)
        TRY(transport_kinds[net->count](pool, settings, net->names, net->epoll,
                                        &net->transports[net->count]));
    return CORF_OK;
}

corf_status network_new(buffer_pool *pool, const security *settings, network **result)
{
    network *net = calloc(1, sizeof *net);
    if (net == NULL)
        return fail_no_memory();
    corf_status status = set_up(net, pool, settings);
    if (status == CORF_OK)
        *result = net;
    else
        network_free(net, 0);
    return status;
}

void network_free(network *net, nanoseconds linger)
{
    if (net == NULL)
        return;
    for (size_t i = net->count; i-- > 0;)
        net->transports[i]->free(net->transports[i], linger);
    resolver_free(net->names);
    forking_forget(net);
    close(net->epoll);
    close(net->wake);
    free(net);
}

corf_status network_listen(network *net, endpoint *where, bool watch)
{
    for (size_t i = 0; i < net->count; i++)
        TRY(net->transports[i]->listen(net->transports[i], where, watch));
    return CORF_OK;
}

static void dispatch(network *net, const packet *outgoing)
{
    bool is_message = outgoing->event == PACKET_MESSAGE;
    ASSERT(is_message || outgoing->event == PACKET_CLOSED || outgoing->event == PACKET_INQUIRY);
    if (is_message && outgoing->peer < PEER_ACCEPTED && !resolver_admit(net->names, outgoing))
        return;
    if (outgoing->event == PACKET_CLOSED)
        resolver_forget(net->names, outgoing->peer);
    for (size_t i = net->count; i-- > 0;) {
        transport *carrier = net->transports[i];
        if (is_message && carrier->send(carrier, outgoing))
            return;
        if (outgoing->event == PACKET_CLOSED)
            carrier->hang_up(carrier, outgoing->peer);
        if (outgoing->event == PACKET_INQUIRY && carrier->inquire != NULL)
            carrier->inquire(carrier, outgoing->peer);
    }
}

void network_send(network *net, outbox *out)
{
    EACH (outgoing, &out->packets)
        dispatch(net, outgoing);
    outbox_clear(out);
}

slice network_lend(network *net, peer_id peer, size_t size)
{
    slice frame = {0};
    for (size_t i = 0; i < net->count && frame.owner == NULL; i++)
        if (net->transports[i]->lend != NULL)
            frame = net->transports[i]->lend(net->transports[i], peer, size);
    return frame;
}

void network_borrow(network *net)
{
    for (size_t i = 0; i < net->count; i++)
        net->transports[i]->borrows = true;
}

/* Sets the flags of the descriptors that are readable. Returns whether it ended before the
 * time-out. Only a caller that `waits` consumes a wake-up. */
static bool take_signals(network *net, int timeout, bool waits)
{
    struct epoll_event events[64];
    int count = epoll_wait(net->epoll, events, COUNT_OF(events), timeout);
    for (int i = 0; i < count; i++) {
        atomic_bool *signalled = events[i].data.ptr;
        eventfd_t wakes;
        if (signalled != NULL)
            *signalled = true;
        else if (waits)
            eventfd_read(net->wake, &wakes);
    }
    return count != 0;
}

endpoint network_locate(const network *net, peer_id peer)
{
    return resolver_find(net->names, peer, &(unsigned){0})->items[0];
}

static bool collect_names(network *net, packet *received)
{
    outbox released = {0};
    bool has_news = resolver_collect(net->names, &released, received);
    if (released.packets.count > 0) {
        network_send(net, &released);
        outbox_free(&released);
    }
    return has_news;
}

bool network_receive(network *net, packet *received)
{
    if (collect_names(net, received))
        return true;
    /* Busy connections must not keep the others from being noticed. */
    if (++net->receives % RECEIVES_BETWEEN_SIGNALS == 0)
        take_signals(net, 0, false);
    for (size_t tried = 0; tried < net->count; tried++) {
        transport *carrier = net->transports[net->turn++ % net->count];
        if (carrier->receive(carrier, received))
            return true;
    }
    return false;
}

static bool poll_transports(network *net, bool again)
{
    bool found = false;
    for (size_t i = 0; i < net->count; i++)
        if (net->transports[i]->poll != NULL)
            found |= net->transports[i]->poll(net->transports[i], again);
    return found;
}

/* This makes no system call, so it can keep the caller's lock. */
static bool poll_briefly(network *net, nanoseconds time)
{
    for (nanoseconds until = clock_now() + time; clock_now() < until;)
        if (poll_transports(net, true))
            return true;
    return false;
}

/* A peer on the same core answers quickly, but not while this thread spins. So each miss doubles
 * the number of calls that are skipped. */
bool network_spin(network *net)
{
    if (!net->last_wait_was_brief || !spin_begin(&net->spinner, clock_now(), NEVER))
        return false;
    if (net->skips > 0) {
        net->skips--;
        return false;
    }
    net->last_wait_was_brief = poll_briefly(net, brief_time) || poll_transports(net, false);
    net->skips = net->backoff =
        net->last_wait_was_brief ? 0 : MIN(2 * net->backoff + 1, MOST_SKIPS);
    return net->last_wait_was_brief;
}

static void unlock_if_given(pthread_mutex_t *lock)
{
    if (lock != NULL)
        pthread_mutex_unlock(lock);
}

static void lock_if_given(pthread_mutex_t *lock)
{
    if (lock != NULL)
        pthread_mutex_lock(lock);
}

/* Returns whether something may have arrived. */
static bool spin(network *net, pthread_mutex_t *lock)
{
    for (bool again = true; again;) {
        if (poll_transports(net, true))
            return true;
        unlock_if_given(lock);
        bool signalled = take_signals(net, 0, true);
        again = signalled || spin_pause(&net->spinner);
        lock_if_given(lock);
        if (signalled)
            return true;
    }
    return poll_transports(net, false);
}

void network_wait(network *net, nanoseconds deadline, pthread_mutex_t *lock)
{
    nanoseconds began = clock_now();
    if (!spin_begin(&net->spinner, began, deadline) || !spin(net, lock)) {
        unlock_if_given(lock);
        take_signals(net, clock_poll_timeout(deadline), true);
        lock_if_given(lock);
    }
    nanoseconds ended = clock_now();
    spin_end(&net->spinner, ended);
    net->last_wait_was_brief = net->count > 1 && ended - began < 2 * brief_time;
}

void network_check(network *net)
{
    take_signals(net, 0, true);
}

void network_wake(network *net)
{
    eventfd_write(net->wake, 1);
}

int network_descriptor(const network *net)
{
    return net->epoll;
}
