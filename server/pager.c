#include "server/pager.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/thread.h"

#ifndef MADV_POPULATE_WRITE /* glibc has it from 2.35 */
#define MADV_POPULATE_WRITE 23
#endif

struct pager {
    int asked[2]; /* a pipe of ranges */
    pthread_t thread;
};

/* Before Linux 5.14 the call fails, and the worker takes the faults. */
static void *fault_in(void *argument)
{
    const pager *self = argument;
    for (struct iovec range; read(self->asked[0], &range, sizeof range) == sizeof range;)
        madvise(range.iov_base, range.iov_len, MADV_POPULATE_WRITE);
    return NULL;
}

static corf_status start(pager *self)
{
    if (pipe2(self->asked, O_CLOEXEC) != 0)
        return fail(CORF_LIMIT, "cannot open a pipe: %s", strerror(errno));
    fcntl(self->asked[1], F_SETFL, O_NONBLOCK);
    corf_status status = thread_start(&self->thread, "corf-pager", fault_in, self);
    if (status != CORF_OK) {
        close(self->asked[0]);
        close(self->asked[1]);
    }
    return status;
}

corf_status pager_new(pager **made)
{
    pager *self = malloc(sizeof *self);
    corf_status status = self != NULL ? start(self) : fail_no_memory();
    if (status == CORF_OK)
        *made = self;
    else
        free(self);
    return status;
}

void pager_ask(pager *self, void *bytes, size_t size)
{
    struct iovec range = {bytes, size};
    if (write(self->asked[1], &range, sizeof range) < 0)
        return; /* it is far behind */
}

void pager_free(pager *self)
{
    if (self == NULL)
        return;
    close(self->asked[1]);
    pthread_join(self->thread, NULL);
    close(self->asked[0]);
    free(self);
}
