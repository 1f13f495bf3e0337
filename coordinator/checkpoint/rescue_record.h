/* The coordinator's side of the job, kept in the checkpoint folder between checkpoints, so that
 * servers which lose their coordinator can make a whole checkpoint without it
 * (common/checkpoint/rescue_plan.h). */
#pragma once

#include "coordinator/checkpoint/checkpoints.h"

typedef struct rescue_record {
    const job_checkpoints *checkpoints;
    slice packed;             /* the last checkpoint.Progress */
    uint64_t landmarks, pace; /* digests of what it had that is urgent, and of the rest */
    nanoseconds made_at;
} rescue_record;

/* Makes a new record if one is due. Returns whether it has. */
bool rescue_record_update(rescue_record *self);
