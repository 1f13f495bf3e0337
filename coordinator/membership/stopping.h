/* Ending the job in order: the trainers go, a last checkpoint is taken, and then the servers are
 * released. departures_stop_job() begins it. */
#pragma once

#include "coordinator/catalog/scans.h"
#include "coordinator/membership/departures.h"

typedef struct job_stopping {
    job *job;
    roster *roster;
    journal *journal;
    const placement *placement;
    const table_scans *scans;
    training_run *run;
    job_checkpoints *checkpoints;
    job_departures *departures;

    bool discards;       /* no last checkpoint is to be taken */
    uint64_t poll;       /* the position of the usage poll that tells which tables are unsaved */
    uint64_t checkpoint; /* the request for the last one */
    nanoseconds save_again_at, save_by; /* 0 until a stop that must end has failed to save */
    nanoseconds release_by;             /* the servers are not waited for after this */

    uint64_t leaving_checkpoint; /* requested by a coordinator that leaves the job to another */
    nanoseconds leave_at;
} job_stopping;

/* Takes an operator's request, with a corf_ending. The stop is called off if it cannot save. */
corf_status stopping_request(job_stopping *self, uint32_t ending);

/* A failure is that of a last checkpoint, for those who have asked for the stop. */
corf_status stopping_reconcile(job_stopping *self);

/* coordinator.h has their contracts. */
void stopping_give_up(job_stopping *self);
void stopping_begin_leaving(job_stopping *self);
bool stopping_may_leave(const job_stopping *self);
