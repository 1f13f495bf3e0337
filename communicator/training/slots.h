/* The batches that a trainer holds in SYNC, where each is a slot of a step. One request reports a
 * batch and asks for the next slot, and the coordinator answers it when there is one.
 *
 * A trainer that reads ahead has slots reserved for it. Once it has shown that it does, each answer
 * brings the next reservation along, so that naming a coming batch costs no round trip. */
#pragma once

#include "communicator/training/loop_channel.h"
#include "communicator/training/steps.h"

typedef struct loop_slots {
    training *training;
    loop_channel *channel;
    bool is_granted; /* `granted` is this trainer's, and the program has yet to be given it. */
    uint64_t granted;
    LIST(uint64_t) reserved;
    bool has_spare;    /* The last of those came with a slot, and has not been named yet. */
    bool reads_ahead;  /* The program has asked for a reservation since it took its last slot. */
    bool has_asked;    /* The last request asked for a reservation. */
    bool is_exhausted; /* The coordinator then had none. */
} loop_slots;

/* Ends the step of `batch`, and leaves its report parked at the coordinator. With `reports_only`,
 * that waits for the commit and not for a slot. */
corf_status slots_report(loop_slots *self, waiter *waiting, uint64_t batch, bool reports_only);

/* Waits for the answer to the parked request. */
corf_status slots_await_answer(loop_slots *self, waiter *waiting);

/* Gives the next batch to train, and waits for one if need be. */
corf_status slots_take(loop_slots *self, waiter *waiting, uint64_t *batch);

/* Names a batch that slots_take() will give later. */
corf_status slots_reserve(loop_slots *self, waiter *waiting, uint64_t *batch);

/* Gives up a slot that the program has not been given, and says so in a request to stop. */
void slots_decline(loop_slots *self, Wire__Batches *stop);

/* Forgets all batches, after a rollback. */
void slots_reset(loop_slots *self);
void slots_free(loop_slots *self);
