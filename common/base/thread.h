/* Starts a named thread that leaves signals to the program. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "common/base/base.h"
#include "common/base/error.h"

/* The thread blocks every signal but those of its own crashes. One effect is that a write past the
 * limit on file sizes fails as a write to a full disk does, and does not end the process. */
static inline corf_status thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                       void *context)
{
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < COUNT_OF(crashes); i++)
        sigdelset(&blocked, crashes[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int reason = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (reason != 0)
        return fail(CORF_NO_MEMORY, "cannot start the thread %s: %s", name, strerror(reason));
    pthread_setname_np(*thread, name);
    return CORF_OK;
}
