/* Taking a collective through its phases, and ending it the same way on every member when the
 * trainers change (rule 24). A call returns only once all members have the result, or the
 * coordinator has found that they had, so this is an atomic commit. A call that a time-out has left
 * unfinished is taken over by the next. */
#pragma once

#include "communicator/collectives/dissemination.h"
#include "communicator/collectives/ring.h"
#include "communicator/collectives/shuffle.h"
#include "communicator/training/steps.h"

typedef enum collective_phase {
    COLLECTIVE_NONE,       /* None has begun, though a call may be waiting for a group. */
    COLLECTIVE_ENTERING,   /* All learn that all have come, and whether with the same call. */
    COLLECTIVE_EXCHANGING, /* Each gets its result. */
    COLLECTIVE_EXITING,    /* All learn that all have their result. */
} collective_phase;

typedef struct collective {
    training *training;
    peer_group *group;
    collective_call call;
    collective_phase phase;
    failure outcome; /* A failure that every member has alike, in place of the result. */
    dissemination barrier;
    ring ring;
    shuffle shuffle;
} collective;

/* A whole public call. It is called without the lock. */
corf_status collective_run(collective *self, collective_call call);

/* Frees what any unfinished one holds. */
void collective_reset(collective *self);
