/* One call's waiting, within its deadline. It is the usual loop around a condition variable:
 *
 *     waiter waiting = wait_for(core, "a flush");
 *     while (!condition)
 *         TRY(wait_more(&waiting, AWAIT_PEERS));
 */
#pragma once

#include "communicator/core/core.h"

/* A plain value, which lives on the caller's stack. */
typedef struct waiter {
    comm_core *core;
    const char *what; /* For error messages, such as "the end of the step". */
    nanoseconds began, deadline, poll_at;
    uint64_t rollbacks;  /* The core's, when the wait began. */
    bool has_asked_why;  /* Heartbeats are asking the coordinator whom the job waits for. */
    bool counts_as_work; /* It waits for this program's own threads, which may be hanging. */
} waiter;

/* This decides what a time-out says. AWAIT_PEERS stands for shards and other trainers, and leaves
 * it to the caller to name the silent one. */
typedef enum awaited { AWAIT_PEERS, AWAIT_COORDINATOR, AWAIT_THREADS } awaited;

/* The deadline is corf_options.timeout from now. */
waiter wait_for(comm_core *core, const char *what);

/* Sleeps until something happens, or until `until`. Fails when the deadline has passed, when the
 * program interrupts, and when the communicator ends. */
corf_status wait_more_until(waiter *waiting, awaited whom, nanoseconds until);

static inline corf_status wait_more(waiter *waiting, awaited whom)
{
    return wait_more_until(waiting, whom, NEVER);
}

/* Sleeps between two polls of the coordinator. The caller words any CORF_TIMEOUT itself. */
corf_status wait_before_retry(waiter *waiting);

/* Whether a call that has failed like this can be made again, to go on where it left off. */
static inline bool wait_can_resume(corf_status status)
{
    return status == CORF_TIMEOUT || status == CORF_INTERRUPTED;
}

static inline bool wait_was_rolled_back(const waiter *waiting)
{
    return waiting->rollbacks != waiting->core->rollbacks;
}

static inline corf_status wait_check_rollback(const waiter *waiting)
{
    return wait_was_rolled_back(waiting) ? core_fail_rolled_back(waiting->core) : CORF_OK;
}

/* Gives `status`, and sets the error message if that is CORF_TIMEOUT. */
#define reword_timeout(status, ...)                                                                \
    __extension__({                                                                                \
        corf_status reworded = (status);                                                           \
        reworded == CORF_TIMEOUT ? fail(reworded, __VA_ARGS__) : reworded;                         \
    })
