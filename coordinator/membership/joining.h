/* The rendezvous: who may join, under what name, and when the job can begin. A member is enrolled
 * when it asks, and admitted, which answers its request, once the job is ready for it. */
#pragma once

#include "coordinator/membership/departures.h"
#include "coordinator/membership/views.h"

typedef struct job_joining {
    job *job;
    roster *roster;
    journal *journal;
    const placement *placement;
    job_answers *answers;
    job_directory *directory;
    job_views *views;
    job_departures *departures;
    bool came[CORF_MAX_TRAINERS]; /* by launcher's rank, while the job waits to start */
    bool has_logged_wait;         /* of newcomers, for the members of a restored job */
} job_joining;

void joining_receive(job_joining *self, peer_id peer, uint64_t incarnation,
                     const Wire__Request *message);

/* Admits those who may enter now. */
void joining_reconcile(job_joining *self);

/* Appends which trainers the start waits for. */
void joining_explain(const job_joining *self, char text[REASON_SIZE]);
