/* What the supervisor knows of the job, which it learns by polling the coordinator's status. Only
 * this module of a run reads that JSON. */
#pragma once

#include "common/base/clock.h"
#include "tools/cli/report.h"
#include "tools/run/plan.h"

/* A zeroed one knows nothing. */
typedef struct job_watch {
    /* These are from the latest poll, and are zero if that got no answer. */
    json_t *report;
    size_t servers;
    bool is_starting, is_stopping;

    /* These gather what any poll has shown. */
    bool was_stopping, has_failed;
    bool has_failed_to_load; /* It has failed because its checkpoint is damaged. */
    bool is_rigid;           /* The job is not elastic. */
    bool knows_resumption;   /* It is known whether the job has resumed from a checkpoint. */
    double orphan_timeout;

    nanoseconds waiting_since; /* When trainers began to wait for the job's start, or else 0. */
    bool has_explained_wait;
} job_watch;

/* Asks the coordinator at `address`, waits a second at most, and returns whether it has answered.
 * `address` is NULL while no coordinator is running. */
bool job_watch_poll(job_watch *self, const char *address);

/* The next three are for after a poll that got an answer. */

/* Iterates over the trainers and servers that the coordinator has evicted but that may still be
 * running. `*cursor` begins at 0. It returns the cause, "hung" or "silent", or NULL at the end. */
const char *job_watch_next_evicted(const job_watch *self, size_t *cursor, pid_t *process);

/* Explains a long wait for the job's start to the user, once. It fails if the start cannot come
 * because the trainer named `finished`, which may be NULL, has exited. */
corf_status job_watch_check_start(job_watch *self, const run_plan *plan, const char *finished);

/* Tells the user, once, if the job has resumed from a checkpoint. */
void job_watch_tell_resumption(job_watch *self);
