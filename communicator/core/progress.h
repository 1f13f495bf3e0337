/* What a communicator knows of its training loop's progress. With its lock held. */
#ifndef CORF_COMMUNICATOR_PROGRESS_H
#define CORF_COMMUNICATOR_PROGRESS_H

#include "common/clock.h"
#include "common/timings.h"
#include "corf.h"

enum { STEP_SAMPLES = 15, SECTION_DEPTH = 16 };

/* Times here are on a clock that stands still while a thread waits inside Corf. */
typedef struct progress {
    size_t waiting;
    nanoseconds waited, waiting_since;
    bool begun; /* there has been a first sign */
    nanoseconds last_sign, last_step;
    nanoseconds step_times[STEP_SAMPLES];
    size_t step_count;
    size_t depth;
    struct open_section {
        char name[SECTION_NAME_SIZE];
        nanoseconds began, timeout;
    } sections[SECTION_DEPTH];
} progress;

void progress_begin(corf_comm *comm);
void progress_step(corf_comm *comm);
void progress_wait(corf_comm *comm, bool begins);
nanoseconds progress_tick(corf_comm *comm, nanoseconds now);

#endif
