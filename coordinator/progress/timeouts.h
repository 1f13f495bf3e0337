/* The time-outs by which each trainer's own communicator detects a hang. They are calibrated on the
 * longest times that any trainer has reported. */
#pragma once

#include "common/protocol/timings.h"
#include "coordinator/core/roster.h"

typedef struct hang_timeouts {
    job *job;
    timings longest, current;
    timings_message message; /* room for timeouts_describe() */
} hang_timeouts;

/* Takes the longest times that a trainer has seen, or NULL. */
void timeouts_observe(hang_timeouts *self, const Wire__Timings *longest);
corf_status timeouts_serve_calibrate(hang_timeouts *self, member_request *request);

/* The result is valid until the next call. */
Wire__Timings *timeouts_describe(hang_timeouts *self);

/* Puts the time-outs into a checkpoint's job, and makes them what they are in one. */
void timeouts_capture(hang_timeouts *self, Checkpoint__Job *saved);
void timeouts_adopt(hang_timeouts *self, const Checkpoint__Job *saved);
void timeouts_keep(hang_timeouts *self, archive *archive, Saved__Job *saved);
