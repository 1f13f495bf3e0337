/* The batches that a trainer holds outside SYNC. It leases several at a time and reports them
 * without waiting, so the coordinator is off the path of a step. A batch is leased, then trained,
 * and then finished, once its pushes are acknowledged. */
#pragma once

#include "communicator/training/loop_channel.h"
#include "communicator/training/training.h"

typedef struct trained_batch {
    uint64_t batch;
    uint64_t last_write;     /* UINT64_MAX while its changes are still in the local rows. */
    uint64_t exchange_count; /* The step state's, before its step ended. */
} trained_batch;

typedef struct leases {
    training *training;
    loop_channel *channel;
    uint64_t rejection_count; /* When the loop began. After one more, any batch may lack a push. */
    LIST(uint64_t) leased;
    size_t reserved; /* How many of those leases_reserve() has named. */
    LIST(trained_batch) trained;
    LIST(uint64_t) finished; /* They stay until the coordinator has confirmed them. */
    size_t reported;         /* How many of those the last request had. */
    bool is_asking;          /* A request is out in CHANNEL_LEASE. */
    size_t last_grant;
    nanoseconds taken_at, pace; /* When the last batch was taken; how long one takes on average. */
} leases;

/* Gives the next batch to train, and waits for one if need be. */
corf_status leases_take(leases *self, waiter *waiting, uint64_t *batch);

/* Names a batch that leases_take() will give later. */
corf_status leases_reserve(leases *self, waiter *waiting, uint64_t *batch);

/* The step of the batch that was taken last has been sealed. */
void leases_note_trained(leases *self, uint64_t batch, uint64_t exchange_count);

/* Waits for the pushes of all trained batches, and lists those as finished. */
corf_status leases_finish_trained(leases *self, waiter *waiting);

/* Forgets all batches, after a rollback. */
void leases_reset(leases *self);
void leases_free(leases *self);
