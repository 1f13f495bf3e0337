/* One run: a cluster, a workload and faults, all drawn from a seed. */
#pragma once

#include "tests/sim/daemons.h"
#include "tests/sim/folder.h"
#include "tests/sim/incarnation.h"

enum { MOST_SERVERS = 5, MOST_SEATS = 8 };

/* A workload is a file, and a row of the table in scenario.c. It checks what it reads. */
typedef struct workload {
    const char *name;
    void (*begin)(void); /* forgets the last run, and may change the scenario */
    routine train;
    routine watch;  /* a client, while the trainers work */
    routine audit;  /* a client, when all others have gone and the faults are over */
    bool rehearsed; /* first runs with one trainer, one server and no faults */
} workload;

extern const workload steps_workload, batches_workload, exact_workload, threads_workload,
    rollbacks_workload, collectives_workload, rounds_workload, messages_workload,
    failovers_workload, shortages_workload;

extern struct scenario {
    const workload *workload;
    bool rehearsing;
    job_config job;
    corf_options options;
    uint32_t founders, latecomers, clients;
    weather weather;
    nanoseconds thinking;   /* about how long a gradient takes */
    unsigned interruptions; /* per cent of the times that a waiting call asks */
    unsigned depositions;   /* per cent of the faults */
    unsigned shortages;     /* per cent of the faults */
    unsigned unheard_maps;  /* per cent of new maps, of which someone hears late */
    unsigned faults;        /* still to come */
    nanoseconds fault_gap;
    bool may_abort_job, job_aborted;
    bool may_lose_data; /* and be rolled back; a workload that can bear it says so */
    bool folder_fails;
    uint64_t past_rollbacks; /* a job that begins anew from its checkpoint counts from 0 again */
} scenario;

/* Runs a seed; a broken promise ends the program. Returns a hash of every message and its time. */
uint64_t scenario_run(uint64_t seed);

/* Seeds that are this far apart have the same workload. */
unsigned scenario_count_workloads(void);

/* Whether another fault may happen, which is then counted. */
bool scenario_take_fault(void);

/* ---- faults.c ---- */

typedef struct targets {
    incarnation *incarnations[MOST_SEATS]; /* NULL between two incarnations */
} targets;

/* Strikes until the scenario's faults are used up, then heals the network. */
void faults_begin(targets *cluster);
bool faults_are_over(void);

/* The coordinator is about to announce other heads, or a rollback. */
void faults_meet_new_map(void);

typedef void upset(process *victim, nanoseconds length);

/* ---- servers.c ---- */

/* Starts the job's servers within `spread`, and restarts those that die. */
void servers_begin(nanoseconds spread);
void servers_end(void);

/* Faults. Each may find that it is not the time for it. */
void servers_crash(void);
void servers_upset(upset *strike, nanoseconds length);
bool servers_endanger(upset *strike, nanoseconds length); /* only one that the job can lose */
void servers_add(void);
void servers_drain(void);
void servers_starve(nanoseconds length); /* leaves a server's machine no memory */
bool servers_have_been_short(void);

/* Cuts a server off from a trainer for a while; with NULL, from another server for good. */
void servers_sever(process *trainer, nanoseconds length);
void servers_mend(void);

/* Whether the partitions have stopped moving. They must then be spread evenly. */
bool servers_are_at_rest(void);

/* ---- verify.c ---- */

corf_status incarnation_verify_copies(incarnation *self);
bool incarnation_has_newest_map(const incarnation *self);
