/* Members' counters and scalars, added up for the status and for plots. None of it is stored, and
 * nothing is decided by it. */
#ifndef CORF_COORDINATOR_FIGURES_H
#define CORF_COORDINATOR_FIGURES_H

#include "coordinator/coordinator.h"

/* The counters of one communicator or shard. */
typedef struct tally {
    bool heard;
    uint64_t counts[COUNTERS], sampled[COUNTERS];
    nanoseconds counts_at, sampled_at; /* when each of those came */
    double rates[COUNTERS];
} tally;

/* A scalar's mean in the last heartbeat that had it. */
typedef struct reading {
    size_t index; /* among the job's scalars */
    double value;
} reading;

typedef struct figures {
    uint64_t totals[COUNTERS]; /* of departed members too */
    scalars scalars;
    double last[CORF_MAX_SCALARS]; /* the latest reading of anyone */
    bool overflowed;
    uint64_t sampled_step;
    nanoseconds sampled_at;
} figures;

struct member;

void figures_hear(job *self, struct member *from, const Wire__Heartbeat *beat);
void figures_add(job *self, tally *of, const uint64_t *counts, size_t count);

/* For each scalar, the mean of the present members' readings, or else the last reading. */
void figures_values(const job *self, double values[CORF_MAX_SCALARS]);

#endif
