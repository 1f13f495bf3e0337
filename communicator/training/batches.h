/* Batch loops, through which trainers share an epoch's batches as a work queue. In SYNC each batch
 * is a slot of a step, which the coordinator hands out and commits (slots.h). In the other modes,
 * batches are leased (leases.h). The public calls on a loop's handle are here too. */
#pragma once

#include "communicator/training/steps.h"

typedef struct loop_set {
    training *training;
    LIST(corf_batches *) handles; /* All that have not been closed. */
    corf_batches *running;
    uint64_t count, next_epoch;
    uint64_t passed_epochs;
    uint64_t passed_rollbacks; /* The core's count at that time. A rollback reopens epochs. */
} loop_set;

/* As corf_batches_open(). */
corf_status loop_set_open(loop_set *loops, uint64_t count, int64_t epoch, corf_batches **result);

/* Gives the running loop's batches back, if there is one. */
corf_status loop_set_leave(loop_set *loops, waiter *waiting);

/* As corf_interrupt_run(). */
corf_status loop_set_interrupt(loop_set *loops);

void loop_set_roll_back(loop_set *loops);
void loop_set_free(loop_set *loops);
