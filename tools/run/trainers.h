/* The trainers of a run: starting one under its keeper, and ending it with all that it started. */
#ifndef CORF_TOOLS_RUN_TRAINERS_H
#define CORF_TOOLS_RUN_TRAINERS_H

#include "common/clock.h"
#include "tools/run/run.h"

typedef struct trainer {
    char name[24];
    uint32_t rank, restarts;
    pid_t keeper; /* exits with the trainer's status once its whole family is gone; 0 after that */
    bool is_due;  /* to be started, or started again */
    int failure;  /* an exit status that has not been acted on yet, or 0 */
    const char *evicted_as; /* "hung" or "silent" if it is being ended for that, or NULL */
    nanoseconds kill_at;    /* NEVER, unless it has been asked to end */
} trainer;

corf_status trainer_start(trainer *trainer, const run_plan *plan, const run_context *context,
                          const char *coordinator);

/* Sends the signal, unless that is 0, and gives the trainer `grace` seconds at most. */
void trainer_end(trainer *trainer, int signal_number, double grace);

/* Kills it if its time is up. */
void trainer_enforce(trainer *trainer, nanoseconds now);

#endif
