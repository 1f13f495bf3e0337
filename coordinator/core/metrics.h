/* Members' counters and scalars, added up for the status and for plots. None of it is stored, and
 * nothing is decided by it. */
#pragma once

#include "coordinator/core/roster.h"

/* The counters of one communicator or shard. */
typedef struct counter_set {
    bool is_known;
    uint64_t counts[COUNTERS], sampled[COUNTERS]; /* the latest, and those at the last sample */
    nanoseconds counts_at, sampled_at;            /* when each of those came */
    double rates[COUNTERS];
} counter_set;

typedef struct member_metrics {
    nanoseconds step_time; /* as an admitted trainer reports it */
    size_t scalar_count;
    struct scalar_reading {
        size_t index; /* among the job's scalars */
        double value; /* the mean in the last heartbeat that had it */
    } scalars[CORF_MAX_SCALARS];
    counter_set counters[]; /* the member's own, and then those of each of its shards */
} member_metrics;

typedef struct job_metrics {
    job *job;
    roster *roster;
    uint64_t totals[COUNTERS]; /* of departed members too */
    scalars scalars;
    double last[CORF_MAX_SCALARS]; /* the latest reading of any member */
    bool has_overflowed;
    uint64_t sampled_step;
    nanoseconds sampled_at;
} job_metrics;

member_metrics *metrics_of(const member *owner);
void metrics_hear_heartbeat(job_metrics *self, member *from, const Wire__Heartbeat *beat);
void metrics_hear_report(job_metrics *self, member *from, const Wire__Report *report);

/* For each scalar, the mean of the present members' readings, or else the last reading. */
void metrics_scalar_values(const job_metrics *self, double values[CORF_MAX_SCALARS]);
void metrics_sample(job_metrics *self, job_sample *sample);
