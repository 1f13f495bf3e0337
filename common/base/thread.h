/* Starting a thread. */
#ifndef CORF_COMMON_THREAD_H
#define CORF_COMMON_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "common/base.h"
#include "common/error.h"

/* It takes no signals but its own crashes. They belong to the program, and so a write past the
 * limit on file sizes fails as one to a full disk does. */
static inline corf_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                       void *context)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        sigdelset(&all, crashes[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int reason = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (reason != 0)
        return fail(CORF_NO_MEMORY, "cannot start the thread %s: %s", name, strerror(reason));
    pthread_setname_np(*thread, name);
    return CORF_OK;
}

#endif
