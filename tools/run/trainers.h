/* The trainers of a run: starting them, restarting them, and ending them with a grace period.
 *
 * Each trainer runs under a subreaper of its own, a child of the supervisor that ends whatever the
 * trainer leaves behind, and then exits with the trainer's status. The supervisor decides what is
 * to happen, and trainers_tend() does it when its time has come. */
#pragma once

#include "common/base/clock.h"
#include "tools/run/context.h"

typedef struct trainer_process {
    char name[24];
    uint32_t rank, restarts;
    pid_t subreaper;        /* It is 0 while no process of this trainer is running. */
    bool is_due;            /* The trainer is to be started, or started again. */
    int failure;            /* The exit status of its last run, or 0 while it runs. */
    const char *evicted_as; /* "hung" or "silent" if it is being ended for that, or else NULL. */
    nanoseconds kill_at;    /* It is NEVER until the trainer has been asked to end. */
} trainer_process;

typedef struct trainers {
    const run_plan *plan;
    const run_context *context;
    nanoseconds next_start; /* No trainer is started before this time. */
    uint32_t count;
    trainer_process items[CORF_MAX_TRAINERS];
} trainers;

/* `self` is zeroed. */
void trainers_init(trainers *self, const run_plan *plan, const run_context *context);

/* Makes every trainer due for its first start. */
void trainers_schedule(trainers *self);

/* Makes a trainer that has failed due again after a short delay. In a rigid job it ends and
 * restarts all the others too. It tells the user of that, and of the `event` that caused it. */
void trainers_restart(trainers *self, const trainer_process *failed, bool is_rigid,
                      const char *event);

/* Sends each trainer the signal, unless that is 0, and gives it at most `grace` seconds to end.
 * None is started again. A trainer that has been asked to end already gets no second signal. */
void trainers_end(trainers *self, int signal_number, double grace);

/* Ends the trainer that the process belongs to, if any. `cause` must outlive `self`. */
void trainers_evict(trainers *self, pid_t process, const char *cause);

/* Records that a child has ended. It does nothing unless that was a subreaper. */
void trainers_note_exit(trainers *self, pid_t child, int exit_status);

/* Kills the trainers whose grace is over, and starts those that are due. */
corf_status trainers_tend(trainers *self, const char *coordinator, nanoseconds now);

/* When trainers_tend() next has work, or 0 if no trainer is running or due. */
nanoseconds trainers_deadline(const trainers *self, nanoseconds now);

/* The first trainer that has failed, or else has succeeded, and is not due again; or NULL. */
trainer_process *trainers_find_ended(trainers *self, bool has_failed);
