/* A watchdog on the training loop. It times the gaps between steps and heartbeats, and the named
 * sections, on a clock that stands still while a thread waits inside Corf. The communicator's
 * thread is the judge, because it outlives a loop that hangs. */
#pragma once

#include "common/protocol/session.h"

enum { STEP_SAMPLES = 15, SECTION_DEPTH = 16 };

typedef struct open_section {
    char name[SECTION_NAME_SIZE];
    nanoseconds began, timeout;
} open_section;

typedef struct progress {
    session *session; /* Its heartbeats carry the times, and its views the calibrated limits. */
    const corf_options *options;
    size_t waiting_threads;
    nanoseconds waited, waiting_since;
    bool has_begun; /* There has been a first sign of progress. */
    nanoseconds last_sign, last_step;
    nanoseconds step_times[STEP_SAMPLES];
    size_t step_count, depth;
    open_section sections[SECTION_DEPTH];
} progress;

void progress_start(progress *watch, nanoseconds now);
void progress_begin_wait(progress *watch, nanoseconds now);
void progress_end_wait(progress *watch, nanoseconds now);
void progress_note_sign(progress *watch, nanoseconds now);
void progress_note_step(progress *watch, nanoseconds now);
corf_status progress_begin_section(progress *watch, const char *name, double timeout,
                                   nanoseconds now);
corf_status progress_end_section(progress *watch, const char *name, nanoseconds now);

/* Returns when the next sign is due, or NEVER. If that is not after `now`, `reason` says which
 * limit has been passed. */
nanoseconds progress_check(const progress *watch, nanoseconds now, char reason[REASON_SIZE]);
