#include "common/naming/lookup.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/base/thread.h"
#include "common/naming/discovery.h"

struct lookup {
    atomic_uint holders; /* the thread is one */
    atomic_bool done;
    int bell; /* the thread's own descriptor */
    char name[ADDRESS_SIZE];
    failure outcome;
    endpoints found;
};

static corf_status look_up(const char *name, endpoints *found)
{
    address parsed;
    TRY(discovery_look_up(name, &parsed));
    return address_resolve_all(&parsed, found);
}

static void *run_thread(void *argument)
{
    lookup *self = argument;
    failure_keep(&self->outcome, look_up(self->name, &self->found));
    self->done = true;
    eventfd_write(self->bell, 1);
    close(self->bell);
    lookup_drop(self);
    return NULL;
}

static corf_status no_descriptor(const char *name)
{
    return fail(CORF_LIMIT, "cannot look '%s' up: %s", name, strerror(errno));
}

corf_status lookup_begin(const char *name, int bell, lookup **result)
{
    lookup *self = calloc(1, sizeof *self);
    if (self == NULL)
        return fail_no_memory();
    self->holders = 2;
    TEXT_COPY(self->name, name);
    self->bell = fcntl(bell, F_DUPFD_CLOEXEC, 0);
    pthread_t thread;
    corf_status status = self->bell >= 0 ? thread_start(&thread, "corf-lookup", run_thread, self)
                                         : no_descriptor(name);
    if (status == CORF_OK) {
        pthread_detach(thread);
        *result = self;
        return CORF_OK;
    }
    if (self->bell >= 0)
        close(self->bell);
    free(self);
    return status;
}

lookup *lookup_hold(lookup *self)
{
    if (self != NULL)
        self->holders++;
    return self;
}

void lookup_drop(lookup *self)
{
    if (self != NULL && --self->holders == 0)
        free(self);
}

bool lookup_is_done(const lookup *self)
{
    return self->done;
}

corf_status lookup_result(const lookup *self, endpoints *found)
{
    ASSERT(lookup_is_done(self));
    *found = self->found;
    return failure_raise(&self->outcome);
}

static corf_status look_up_within(const char *name, nanoseconds timeout, endpoints *found)
{
    int bell = eventfd(0, EFD_CLOEXEC);
    if (bell < 0)
        return no_descriptor(name);
    lookup *running = NULL;
    corf_status status = lookup_begin(name, bell, &running);
    nanoseconds deadline = clock_now() + timeout;
    while (running != NULL && !lookup_is_done(running) && clock_now() < deadline)
        poll(&(struct pollfd){.fd = bell, .events = POLLIN}, 1, clock_poll_timeout(deadline));
    close(bell);
    if (running != NULL && lookup_is_done(running))
        status = lookup_result(running, found);
    else if (running != NULL)
        status =
            fail(CORF_UNAVAILABLE, "cannot resolve '%s': no name server has answered in %.3g s",
                 name, to_seconds(timeout));
    lookup_drop(running);
    return status;
}

corf_status lookup_within(const address *remote, nanoseconds timeout, endpoint *resolved)
{
    if (address_is_numeric(remote))
        return address_resolve(remote, resolved);
    char name[ADDRESS_SIZE];
    address_format(remote, name);
    endpoints found = {0};
    corf_status status = look_up_within(name, timeout, &found);
    *resolved = found.items[0];
    return status;
}

corf_status lookup_check_file(const char *name, nanoseconds timeout)
{
    if (!discovery_is_by_file(name))
        return CORF_OK;
    corf_status status = look_up_within(name, timeout, &(endpoints){0});
    return status == CORF_INVALID ? status : CORF_OK;
}
