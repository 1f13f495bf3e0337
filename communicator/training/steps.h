/* A communicator's steps: what it holds of them, and how they end. With its lock held. */
#ifndef CORF_COMMUNICATOR_STEPS_H
#define CORF_COMMUNICATOR_STEPS_H

#include <pthread.h>

#include "common/buffer.h"
#include "common/error.h"
#include "common/list.h"
#include "common/wire.h"

struct waiter;

/* The pushes of one step. */
typedef struct step {
    uint64_t contribution; /* in SYNC, they are staged under this */
    uint64_t last_write;   /* once it has ended */
    bool pushed;
} step;

/* How far the ending of a step has got. A time-out leaves it here, for the next call. */
typedef enum step_phase {
    STEP_NONE,
    STEP_SEALED,
    STEP_ASKED,
    STEP_ENDED, /* only the news of any overflow is still awaited */
    BARRIER_ASKED,
    ROUND_ASKED
} step_phase;

/* A thread that gave up waiting while the others were ending the step that it had come to. */
typedef struct absentee {
    pthread_t thread;
    uint64_t round;
} absentee;

typedef struct meeting {
    uint32_t arrived, withdrawn;
    uint64_t round;
    bool leading;
    failure outcome;
    LIST(absentee) absentees;
} meeting;

/* Ends the current step, or goes on with the one that a time-out left, until the servers have all
 * of it. `comm->ending` then describes it. */
corf_status step_finish(struct waiter *waiting);

/* Tells the coordinator of a finished step, if the mode needs that, and waits as it says. */
corf_status step_report(struct waiter *waiting);

/* Completes a step that a time-out left. */
corf_status step_resume(struct waiter *waiting);

/* All of these: a whole step, or the rest of one. */
corf_status step_end(struct waiter *waiting);

/* Takes the result of a step or a report. Tells of a rollback once, and leaves no more to say. */
corf_status step_tell_of_rollback(corf_comm *comm, corf_status status);

/* Whether SYNC pushes have been made that no commit is known to include. */
bool step_is_uncommitted(const corf_comm *comm);

corf_status step_check_outside_loop(const corf_comm *comm, const char *what);
void step_drop(corf_comm *comm);
corf_status comm_flush(struct waiter *waiting);

#endif
