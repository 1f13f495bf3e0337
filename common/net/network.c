#include "common/network.h"

#include <errno.h>
#include <strings.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/forking.h"
#include "common/spin.h"
#include "common/transport.h"

/* A packet is offered to the last first. The first takes all, and chooses a listener's port. */
static transport_open *const kinds[] = {transport_tcp, transport_shm};

enum { RECEIVES_BETWEEN_SIGNALS = 32, LONGEST_PAUSE = 255 };

static const nanoseconds quick = 20000;

struct network {
    int epoll, wake;
    resolver *names;
    transport *transports[COUNT_OF(kinds)];
    size_t count, turn, receives;
    spinner spinner;
    bool was_quick;          /* the last wait */
    unsigned pause, backoff; /* glances to leave out; how many were after the last one in vain */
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

static corf_status set_up(network *net, buffer_pool *pool, const trust *given)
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
    for (; net->count < (tcp_only ? 1 : COUNT_OF(kinds)); net->count++)
        TRY(kinds[net->count](pool, given, net->names, net->epoll, &net->transports[net->count]));
    return CORF_OK;
}

corf_status network_new(buffer_pool *pool, const trust *given, network **made)
{
    network *net = calloc(1, sizeof *net);
    if (net == NULL)
        return fail_no_memory();
    corf_status status = set_up(net, pool, given);
    if (status == CORF_OK)
        *made = net;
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

corf_status network_listen(network *net, endpoint *at, bool watch)
{
    for (size_t i = 0; i < net->count; i++)
        TRY(net->transports[i]->listen(net->transports[i], at, watch));
    return CORF_OK;
}

static void send_one(network *net, const packet *sent)
{
    bool is_message = sent->event == PACKET_MESSAGE;
    if (is_message && sent->peer < PEER_ACCEPTED && !resolver_admit(net->names, sent))
        return;
    if (sent->event == PACKET_CLOSED)
        resolver_forget(net->names, sent->peer);
    for (size_t i = net->count; i-- > 0;) {
        transport *way = net->transports[i];
        if (is_message && way->send(way, sent))
            return;
        if (sent->event == PACKET_CLOSED)
            way->hang_up(way, sent->peer);
        if (sent->event == PACKET_INQUIRY && way->inquire != NULL)
            way->inquire(way, sent->peer);
    }
}

void network_send(network *net, outbox *out)
{
    EACH (sent, &out->packets)
        send_one(net, sent);
    outbox_clear(out);
}

/* Returns whether it ended before the time-out. A wake-up is left for whoever `waits`. */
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
        transport *way = net->transports[net->turn++ % net->count];
        if (way->receive(way, received))
            return true;
    }
    return false;
}

static bool look(network *net, bool again)
{
    bool found = false;
    for (size_t i = 0; i < net->count; i++)
        if (net->transports[i]->look != NULL)
            found |= net->transports[i]->look(net->transports[i], again);
    return found;
}

/* With no system call, and so with the lock held. */
static bool stare(network *net, nanoseconds time)
{
    for (nanoseconds until = clock_now() + time; clock_now() < until;)
        if (look(net, true))
            return true;
    return false;
}

/* A peer on the same core answers quickly, but not while it is stared at. */
bool network_glance(network *net)
{
    if (!net->was_quick || !spin_begin(&net->spinner, clock_now(), NEVER))
        return false;
    if (net->pause > 0) {
        net->pause--;
        return false;
    }
    net->was_quick = stare(net, quick) || look(net, false);
    net->pause = net->backoff = net->was_quick ? 0 : MIN(2 * net->backoff + 1, LONGEST_PAUSE);
    return net->was_quick;
}

static void let_go(pthread_mutex_t *lock)
{
    if (lock != NULL)
        pthread_mutex_unlock(lock);
}

static void take_back(pthread_mutex_t *lock)
{
    if (lock != NULL)
        pthread_mutex_lock(lock);
}

/* Returns whether something may have arrived. */
static bool spin(network *net, pthread_mutex_t *lock)
{
    for (bool again = true; again;) {
        if (look(net, true))
            return true;
        let_go(lock);
        bool signalled = take_signals(net, 0, true);
        again = signalled || spin_pause(&net->spinner);
        take_back(lock);
        if (signalled)
            return true;
    }
    return look(net, false);
}

void network_wait(network *net, nanoseconds deadline, pthread_mutex_t *lock)
{
    nanoseconds began = clock_now();
    if (!spin_begin(&net->spinner, began, deadline) || !spin(net, lock)) {
        let_go(lock);
        take_signals(net, clock_poll_timeout(deadline), true);
        take_back(lock);
    }
    nanoseconds ended = clock_now();
    spin_end(&net->spinner, ended);
    net->was_quick = net->count > 1 && ended - began < 2 * quick;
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
