/* The job that the servers' soak has in progress: its processes, and bringing them back. */
#pragma once

#include "tests/support/copies.h"
#include "tests/support/hosts.h"

enum { SERVERS = 4, TRAINERS = 3, FIRST_TRAINER_HOST = SERVERS + 1, MOST_RANKS = 1024 };
enum { HOSTS = FIRST_TRAINER_HOST + TRAINERS, HEARTBEAT_MS = 2000, BALLAST_ROWS = 4000 };

/* This server alone has a --memory. */
enum { SMALL_SERVER = 0 };

typedef struct job_kind {
    corf_mode mode; /* SYNC runs a batch loop, and the others plain steps */
    int replicas;
    bool has_checkpoints;
} job_kind;

typedef struct soak_job {
    job_kind kind;
    uint64_t draws;
    int threads;                   /* of each server */
    process *trainers[MOST_RANKS]; /* by rank: each that has been started */
    bool was_refused[MOST_RANKS];  /* whether it has ended for a shortage */
    int ranks, rank_on_host[TRAINERS];

    /* What the faults in progress can explain. */
    bool may_lose_members, is_short_of_memory;
} soak_job;

extern soak_job job;

/* Starts the daemons and trainers, and returns when they train. The seed decides every draw. */
void job_start(job_kind kind, uint64_t seed);

/* A number from 0 up to, but without, `below`. */
int draw(int below);

process *trainer_in(int place);

/* Signals a process, unless it has ended. */
void strike(process *victim, int signal_number);

/* Starts the daemons again that have ended. This and the next fail the test if a process has
 * crashed, or has ended in a way that the faults cannot explain. */
void job_restart_daemons(void);

/* Restarts the dead until the job is whole, and is seen to train at several looks in a row. */
void job_await_recovery(void);

/* Tells the trainers to finish, and waits until they have ended. */
void job_end_training(void);

/* Kills every daemon, and starts a new job with one server less on nothing but the checkpoints. */
void job_resume_from_folder(void);
