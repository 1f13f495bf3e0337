/* The part of libcorf that libcorf-cuda and its tests call, with no servers and no dependencies.
 * Tables start from zeros and add what is pushed, at once. Distinct keys are found, and rows summed
 * and gathered, by the communicator's own code. */
#pragma once

#include "common/base/base.h"
#include "corf.h"

typedef struct stand_in_state {
    bool idle;           /* pulls and pushes only count */
    corf_status refusal; /* of the next push */
    size_t pulls, pushes;
    size_t keys; /* in all of those */
} stand_in_state;

/* corf_start() zeroes it. */
extern stand_in_state stand_in;
