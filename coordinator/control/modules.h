/* The composition root: all modules of one job, each wired to the lower ones that it uses. Only
 * what is about the whole job takes this: dispatching, storing, the status and admin requests. */
#pragma once

#include "coordinator/checkpoint/rescue_record.h"
#include "coordinator/core/metrics.h"
#include "coordinator/membership/draining.h"
#include "coordinator/membership/health.h"
#include "coordinator/membership/joining.h"
#include "coordinator/membership/reachability.h"
#include "coordinator/membership/recovery.h"
#include "coordinator/membership/stopping.h"
#include "coordinator/peers/rounds.h"

typedef struct job_modules {
    job job;
    roster roster;
    journal journal;
    job_metrics metrics;
    placement placement;
    replica_scrub scrub;
    table_catalog catalog;
    job_state state;
    table_scans scans;
    batch_queue queue;
    training_run run;
    hang_timeouts timeouts;
    job_manifest manifest;
    job_checkpoints checkpoints;
    rescue_record rescue;
    job_answers answers;
    step_commits commits;
    batch_loops loops;
    trainer_groups groups;
    job_directory directory;
    job_rounds rounds;
    job_views views;
    job_departures departures;
    job_health health;
    job_reachability reachability;
    job_joining joining;
    job_draining draining;
    job_recovery recovery;
    job_stopping stopping;
} job_modules;

/* The struct must be zeroed, and must not move afterwards. */
void modules_init(job_modules *self, const job_config *config, outbox *out);
void modules_free(job_modules *self);

/* A number that changes whenever one module has done what another may be waiting for. It is a
 * sum, so each term must only ever rise, or one change could hide another. */
uint64_t modules_revision(const job_modules *self);
