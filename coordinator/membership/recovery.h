/* Giving the servers their data: at the start, and again when a partition's last replica is lost.
 * Both times the job takes up its last checkpoint, so this is rollback recovery. Servers that join
 * later are briefed on what the journal's earlier records did. */
#pragma once

#include "coordinator/catalog/scans.h"
#include "coordinator/membership/departures.h"
#include "coordinator/placement/scrub.h"
#include "coordinator/training/loops.h"

typedef struct job_recovery {
    job *job;
    roster *roster;
    journal *journal;
    placement *placement;
    replica_scrub *scrub;
    table_scans *scans;
    job_manifest *manifest;
    job_checkpoints *checkpoints;
    job_answers *answers;
    batch_loops *loops;
    job_departures *departures;
    bool has_logged_wait; /* of the rollback that is due, for a server with room */
} job_recovery;

void recovery_reconcile(job_recovery *self);

/* Takes a shard's report that it has failed, which ends either its server or the job. */
void recovery_hear_failure(job_recovery *self, server_member *server, const Wire__Report *report);
