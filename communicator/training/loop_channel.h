/* One batch loop's requests to the coordinator's queue of batches. A request for a batch is a long
 * poll: it is parked at the coordinator until there is one, or the epoch is over. */
#pragma once

#include "communicator/core/control.h"

typedef struct loop_channel {
    comm_core *core;
    uint64_t serial, epoch, count;
    bool is_known;  /* The coordinator has heard of this loop. */
    bool is_parked; /* Its request in CHANNEL_STEP waits for a batch, or for a commit. */
} loop_channel;

/* The beginning of a request, which the caller must then send. */
Wire__Batches loop_channel_message(loop_channel *channel, Wire__Batches__Action action);

/* A request that waits has been sent in another way. */
static inline void loop_channel_note_parked(loop_channel *channel)
{
    channel->is_parked = true;
}

/* Sends a request that waits, unless one is parked already, and awaits its answer. */
corf_status loop_channel_poll(loop_channel *channel, waiter *waiting, Wire__Batches *message);
