/* A batch loop, as batches.c and leases.c share it. */
#ifndef CORF_COMMUNICATOR_LOOP_H
#define CORF_COMMUNICATOR_LOOP_H

#include "communicator/mode.h"

/* A batch that has been trained, and is finished once its pushes are acknowledged. */
typedef struct trained {
    uint64_t batch;
    uint64_t last_write; /* UINT64_MAX until its changes have left the local copy */
    uint64_t exchanges;  /* the communicator's, before its step ended */
} trained;

struct corf_batches {
    corf_comm *comm;
    uint64_t serial, epoch, count;
    uint64_t refusals; /* the communicator's at the start; one more, and no batch is sure */
    bool prepared;     /* what was written before it is in a checkpoint, if that can be */
    bool entered;      /* the coordinator has heard of it */
    bool in_hand, done;
    uint64_t batch;
    bool parked;  /* its request in LANE_STEP waits for a batch, or for a commit */
    bool granted; /* SYNC: `batch` is this trainer's, and the caller has yet to be given it */

    /* Outside SYNC. */
    bool stepped; /* a step has ended since the batch in hand was given */
    LIST(uint64_t) leased;
    size_t announced; /* of those, given out as reserved */
    LIST(trained) trained;
    LIST(uint64_t) finished; /* until the coordinator has confirmed them */
    size_t told;             /* of those, in the request that is out */
    bool leasing;            /* a request is out in LANE_LEASE */
    size_t last_grant;
    nanoseconds handed_at, pace;
};

/* Forgets the batches that it holds, after a rollback. */
void loop_start_over(corf_batches *loop);

Wire__Batches loop_message(corf_batches *loop, Wire__Batches__Action action);

/* Sends a request that waits for a batch, unless one is out, and awaits its answer. */
corf_status loop_park(waiter *waiting, corf_batches *loop, Wire__Batches *message);

/* ---- leases.c: the modes in which a trainer holds several batches ---- */

corf_status leases_next(waiter *waiting, corf_batches *loop);
corf_status leases_reserve(waiter *waiting, corf_batches *loop, uint64_t *batch);

/* Whether corf_batches_step() has ended all the work on the batch in hand so far. */
bool leases_batch_has_stepped(const corf_batches *loop);

/* Counts the batch in hand as trained, after ending its step if need be. */
corf_status leases_end_batch(waiter *waiting, corf_batches *loop);

/* Flushes, and lists all that has been trained as finished. */
corf_status leases_settle(waiter *waiting, corf_batches *loop);

#endif
