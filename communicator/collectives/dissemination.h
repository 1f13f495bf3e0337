/* The two barriers around a collective, each a dissemination barrier. In hop k, every member writes
 * to the one 2^k places on, so after log2(size) hops each has heard from all.
 *
 * The entry barrier also finds out whether all have made the same call, and gathers their arrays if
 * those are small (Bruck's allgather). The exit barrier shows that all have their result. */
#pragma once

#include "communicator/collectives/group.h"

/* A barrier keeps its progress here, so that a call can go on where a time-out left it. */
typedef struct dissemination {
    size_t distance; /* Of the current hop. */
    bool has_sent;   /* This member's message of that hop has been posted. */
    nanoseconds began;
    bool is_parked;             /* The coordinator has been told that this member waits. */
    call_signature extremes[2]; /* The least and the greatest that it has heard of. */
    slice gathered; /* Any small arrays: this member's first, then those before it in turn. */
} dissemination;

void dissemination_begin(dissemination *barrier, call_signature own, nanoseconds now);
void dissemination_free(dissemination *barrier);

corf_status dissemination_enter(dissemination *barrier, peer_group *group, waiter *waiting,
                                const collective_call *call);
corf_status dissemination_exit(dissemination *barrier, peer_group *group, waiter *waiting);

/* Whether two calls are the same but for their ranks. */
bool signatures_agree(const call_signature *left, const call_signature *right);
