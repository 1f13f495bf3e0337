/* A global shuffle, as an all-to-all. Each member puts its records in a random order and deals them
 * into one bucket for each member. Each then mixes the buckets that it is sent. */
#pragma once

#include "communicator/collectives/group.h"

/* It keeps its progress here, so that a call can go on where a time-out left it. */
typedef struct shuffle {
    size_t sent, received; /* Buckets. */
    message_queue buckets;
    corf_records *result;
} shuffle;

corf_status shuffle_exchange(shuffle *self, peer_group *group, waiter *waiting,
                             const collective_call *call);

/* Hands the result over to the caller. */
void shuffle_deliver(shuffle *self, const collective_call *call);
void shuffle_free(shuffle *self);
