/* Partial network partitions. Two members may both be alive and yet not reach each other. When one
 * has reported that for as long as silence is borne, the job goes on without whichever can be
 * spared (rule 21 of docs/design.md). No sole replica is given up. A server whose disk has hung
 * for that long is treated likewise. */
#pragma once

#include "coordinator/membership/departures.h"

typedef struct job_reachability {
    job *job;
    roster *roster;
    placement *placement;
    job_answers *answers;
    job_departures *departures;
} job_reachability;

/* Takes the server, if any, that a member cannot reach. `source` is 0 for the member's own word,
 * and for that of one of its shards, 1 more than the worker's number. */
void reachability_hear(job_reachability *self, member *from, size_t source, uint64_t unreachable);

/* Acts on at most one report whose time is up. */
void reachability_sweep(job_reachability *self);
