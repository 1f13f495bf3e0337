/* The coordinator's part of a checkpoint: tables, named values, step, batch queue and time-outs.
 * This module captures them, remembers the last complete checkpoint, and returns the job to it. */
#pragma once

#include "coordinator/catalog/catalog.h"
#include "coordinator/catalog/job_state.h"
#include "coordinator/progress/run.h"
#include "coordinator/progress/timeouts.h"

typedef struct job_manifest {
    job *job;
    table_catalog *catalog;
    job_state *state;
    batch_queue *queue;
    training_run *run;
    hang_timeouts *timeouts;

    /* The rest describes the last complete checkpoint. */
    uint64_t number, step; /* 0: there is none */
    slice contents;        /* its packed checkpoint.Job */
    uint32_t deltas;       /* since the last full one */
    uint64_t full_bytes, delta_bytes;
    bool has_values[CORF_MAX_TABLES];
    char inexact[REASON_SIZE]; /* why it is not the state of one step, if it is not */
    bool has_spare;            /* an older full one has rows, and shares no file with it */

    /* Every view needs manifest_lacks_values(), so its result is kept until a table changes. */
    bool lacks_values;
    uint64_t catalog_revision;
} job_manifest;

/* The job as it is now. The message is in scratch memory, and points into the modules. */
Checkpoint__Job *manifest_capture(const job_manifest *self);

/* Makes a packed checkpoint.Manifest the last checkpoint. */
corf_status manifest_remember(job_manifest *self, slice packed);

/* Makes the job what it was at the last checkpoint, or with none, at its start. */
corf_status manifest_adopt(job_manifest *self, bool is_start);

/* Whether a rollback would ask for the first values of some dense table again. */
bool manifest_lacks_values(const job_manifest *self);

/* After this, manifest_lacks_values() takes constant time until a table changes. */
void manifest_follow_catalog(job_manifest *self);

/* The failure for a request from before the last rollback. */
corf_status manifest_refuse_stale(const job_manifest *self);
