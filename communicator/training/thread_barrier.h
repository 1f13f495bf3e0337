/* corf_step() as a cyclic barrier among corf_options.threads threads. The last to arrive is the
 * leader: it ends the step for all, and they all get its result. */
#pragma once

#include "communicator/training/steps.h"

/* A thread whose wait has failed while the leader was ending the step that it had come to. */
typedef struct departed_thread {
    pthread_t thread;
    uint64_t cycle;
} departed_thread;

typedef struct thread_barrier {
    training *training;
    uint32_t arrived, withdrawn;
    uint64_t cycle;
    bool has_leader;
    failure result; /* Of the last cycle. */
    LIST(departed_thread) departed;
} thread_barrier;

/* As corf_step() and corf_withdraw(). */
corf_status thread_barrier_step(thread_barrier *barrier);
void thread_barrier_withdraw(thread_barrier *barrier);
