/* The result of an allreduce or a broadcast. Small arrays have come with the entry barrier. A large
 * one is cut into chunks, which travel round the members: this is a pipelined ring allreduce.
 *
 * Among n members, the chunks of an allreduce start at each in turn. A chunk takes in the others'
 * values in hops 0 to n - 2, and is handed round finished in hops n - 1 to 2n - 3. So each member
 * sends 2 (n - 1) / n of the array, which is the least possible, and each value is computed only
 * once. A broadcast is the second half alone, with every chunk starting at the root. */
#pragma once

#include "communicator/collectives/group.h"

typedef struct byte_range {
    size_t at, size;
} byte_range;

/* It keeps its progress here, so that a call can go on where a time-out left it. */
typedef struct ring {
    peer_group *group;
    const collective_call *call;
    size_t started, returned; /* Chunks that this member has started, and of those, had back. */
    size_t finished;          /* Chunks of the result that it has. */
    slice spare;              /* The result, if it is not made in the caller's array. */

    /* A failure must leave the input as it was. A call whose output is its input still puts each
     * chunk of the result there, and sets that chunk's input aside in `spare`. */
    bool is_in_place;
    LIST(byte_range) swapped;
} ring;

void ring_begin(ring *self, peer_group *group, const collective_call *call);
void ring_free(ring *self);

/* Allocates `spare` if the call's output would overwrite its input. */
corf_status ring_protect_input(ring *self);

/* Makes the result. `gathered` is the entry barrier's, and `root` the place of a broadcast's. */
corf_status ring_exchange(ring *self, waiter *waiting, slice gathered, size_t root);

/* After a failure, gives the caller's array its input back, and `spare` the result so far. It is
 * called without the lock. */
void ring_restore_input(ring *self);

/* Keeps the result so far for the next call, which may have another array for it. */
void ring_keep_result(ring *self);

/* Puts the whole result in the caller's array, if it is not there yet. */
void ring_deliver(ring *self);
