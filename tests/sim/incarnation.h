/* One start of a trainer or a client: a process with a real communicator, which it drives. */
#ifndef CORF_TESTS_SIM_LIFE_H
#define CORF_TESTS_SIM_LIFE_H

#include "tests/sim/fiber.h"
#include "tests/sim/sim_driver.h"

/* Lives that join, in one run. Workloads give each a column of their tables. */
enum { MOST_LIVES = 32, MOST_THREADS = 3 };

#define ABORT_MESSAGE "on purpose"

typedef struct life life;

/* What a life does between joining and stopping. Returns the failure that ended it, if any. */
typedef corf_status (*routine)(life *self);

struct life {
    sim_driver driver;
    process process;
    corf_comm *comm;
    corf_options options;
    routine routine;
    void (*ended)(life *self);
    void *seat; /* for `ended` */

    fiber *main, *helper, *threads[MOST_THREADS];
    routine helper_routine;
    failure helped;
    bool dismissing_helper;

    bool joined, founder; /* a founder was among the first trainers */
    unsigned number;      /* once joined: below MOST_LIVES */
    bool interruptible;
    bool aborted, dismissed; /* by itself; by a confirmed abort of the job */
    bool leaving;            /* its routine is over, or it has crashed */
    bool quit;               /* set by a routine that returns with work left */
    bool left_a_loop;        /* early, so that it may be told of a rollback */
    bool finished;           /* its routine and corf_stop() have succeeded */
};

/* Forgets the lives of the last run. */
void lives_begin(void);

/* Those that have joined, by number. */
unsigned lives_count(void);
life *life_numbered(unsigned number);

/* Joins, runs `work`, stops and calls `ended`. A failure that the process has no excuse for fails
 * the run. */
life *life_begin(const char *name, const corf_options *options, routine work,
                 void (*ended)(life *));

void life_crash(life *self);

/* Whether it may have been put out of the job; whether the job is sure to count it as a member. */
bool life_is_excused(const life *self);
bool life_is_sound(const life *self);

/* Runs `work` on each of options.threads new threads, and returns the first failure. */
corf_status life_run_threads(life *self, corf_status (*work)(life *self, unsigned thread));

/* Calls `work` again and again on a second thread, until life_dismiss_helper() or a failure. */
void life_start_helper(life *self, routine work);
corf_status life_dismiss_helper(life *self);

/* For CALL: traces a result, and turns any into a failure once the process is dead. */
corf_status life_note(life *self, const char *call, corf_status status);

/* Repeats a call for as long as it is interrupted, and leaves its result in `status`. */
#define ATTEMPT(self, status, call)                                                                \
    do {                                                                                           \
        (status) = life_note(self, #call, call);                                                   \
    } while ((status) == CORF_INTERRUPTED)

/* The same, as TRY. */
#define CALL(self, call)                                                                           \
    do {                                                                                           \
        corf_status called;                                                                        \
        ATTEMPT(self, called, call);                                                               \
        if (called != CORF_OK)                                                                     \
            return called;                                                                         \
    } while (0)

/* ---- mishaps.c ---- */

/* Takes time outside Corf, as computing a gradient does. Now and then, it hangs or aborts the job.
 */
void life_think(life *self);

/* Aborts the communicator from a thread of its own. */
void life_abort(life *self);

#endif
