/* One start of a trainer or a client: a process with a real communicator, which it drives. */
#pragma once

#include "tests/sim/fiber.h"
#include "tests/sim/sim_driver.h"

/* Incarnations that join, in one run. Workloads give each a column of their tables. */
enum { MOST_INCARNATIONS = 32, MOST_THREADS = 3 };

#define ABORT_MESSAGE "on purpose"

typedef struct incarnation incarnation;

/* What an incarnation does between joining and stopping. Returns the failure that ended it, if any.
 */
typedef corf_status (*routine)(incarnation *self);

struct incarnation {
    sim_driver driver;
    process process;
    corf_comm *comm;
    corf_options options;
    routine routine;
    void (*ended)(incarnation *self);
    void *seat; /* for `ended` */

    fiber *main, *helper, *threads[MOST_THREADS];
    routine helper_routine;
    failure helped;
    bool dismissing_helper;

    bool joined, founder; /* a founder was among the first trainers */
    unsigned number;      /* once joined: below MOST_INCARNATIONS */
    bool interruptible;
    bool aborted, dismissed; /* by itself; by a confirmed abort of the job */
    bool leaving;            /* its routine is over, or it has crashed */
    bool quit;               /* set by a routine that returns with work left */
    bool left_a_loop;        /* early, so that it may be told of a rollback */
    bool finished;           /* its routine and corf_stop() have succeeded */
};

/* Forgets the incarnations of the last run. */
void incarnations_begin(void);

/* Those that have joined, by number. */
unsigned incarnations_count(void);
incarnation *incarnation_numbered(unsigned number);

/* Joins, runs `work`, stops and calls `ended`. A failure that the process has no excuse for fails
 * the run. */
incarnation *incarnation_begin(const char *name, const corf_options *options, routine work,
                               void (*ended)(incarnation *));

void incarnation_crash(incarnation *self);

/* Whether it may have been put out of the job; whether the job is sure to count it as a member. */
bool incarnation_is_excused(const incarnation *self);
bool incarnation_is_sound(const incarnation *self);

/* Runs `work` on each of options.threads new threads, and returns the first failure. */
corf_status incarnation_run_threads(incarnation *self,
                                    corf_status (*work)(incarnation *self, unsigned thread));

/* Calls `work` again and again on a second thread, until incarnation_dismiss_helper() or a failure.
 */
void incarnation_start_helper(incarnation *self, routine work);
corf_status incarnation_dismiss_helper(incarnation *self);

/* For CALL: traces a result, and turns any into a failure once the process is dead. */
corf_status incarnation_note(incarnation *self, const char *call, corf_status status);

/* Repeats a call for as long as it is interrupted, and leaves its result in `status`. */
#define ATTEMPT(self, status, call)                                                                \
    do {                                                                                           \
        (status) = incarnation_note(self, #call, call);                                            \
    } while ((status) == CORF_INTERRUPTED)

/* The same, as TRY. */
#define CALL(self, call)                                                                           \
    do {                                                                                           \
        corf_status called;                                                                        \
        ATTEMPT(self, called, call);                                                               \
        if (called != CORF_OK)                                                                     \
            return called;                                                                         \
    } while (0)

/* ---- self_faults.c ---- */

/* Takes time outside Corf, as computing a gradient does. Now and then, it hangs or aborts the job.
 */
void incarnation_think(incarnation *self);

/* Aborts the communicator from a thread of its own. */
void incarnation_abort(incarnation *self);
