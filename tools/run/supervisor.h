/* The supervisor starts a run's cluster and then its trainers, and decides what to do when one of
 * them ends. It is a supervisor in Erlang's sense: it restarts one trainer at a time in an elastic
 * job and all together in another, each up to a limit.
 *
 * It is a state machine with three inputs: signals, the exits of children, and the coordinator's
 * status. A run goes through the states in order, and a failure or a signal skips to RUN_ENDING. */
#pragma once

#include "tools/run/daemons.h"
#include "tools/run/job_watch.h"
#include "tools/run/trainers.h"

typedef enum run_state {
    RUN_AWAITING_COORDINATOR, /* The coordinator has not yet announced its address. */
    RUN_AWAITING_SERVERS,     /* Some servers have not yet joined. */
    RUN_TRAINING,             /* The trainers run, and what fails may be restarted. */
    RUN_ENDING,               /* Nothing is started any more. The trainers end, and then the job. */
} run_state;

typedef struct supervisor {
    const run_plan *plan;
    const run_context *context;
    run_state state;
    daemons daemons;
    trainers trainers;
    job_watch job;
    int signals;            /* A signalfd for the context's signals. */
    uint32_t interruptions; /* How many signals have asked the run to end. */
    int exit_status;
    bool has_trained;     /* The run has reached RUN_TRAINING. */
    bool has_lost_server; /* A server has failed, and was not restarted. */
    nanoseconds start_by, next_poll;
} supervisor;

/* Runs in a new child of the parent, with `self` zeroed, until the trainers have ended or the
 * parent has died. It returns in RUN_ENDING with the daemons still running (see shutdown.h). */
void supervisor_run(supervisor *self, const run_plan *plan, const run_context *context);

/* Each of these takes one of the inputs, and acts on it. Only the first waits, for a second at
 * most. They are for those who wait in loops of their own, after supervisor_run(). */
void supervisor_poll_job(supervisor *self);
void supervisor_take_signals(supervisor *self);
void supervisor_reap(supervisor *self);

/* Makes the exit status a failure, in place of the one that the run ended with. */
void supervisor_fail(supervisor *self);
