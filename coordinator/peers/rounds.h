/* Federated rounds. The trainers report, some are chosen, and the round is the SYNC step that those
 * take, weighted as in FedAvg. So a round's number is the global step, and follows checkpoints and
 * rollbacks. selection.h does the choosing. */
#pragma once

#include "coordinator/training/answers.h"
#include "coordinator/training/commits.h"

/* A trainer's part in the rounds. These numbers are stored. */
typedef enum engagement { UNENGAGED, AVAILABLE, CHOSEN, LATE, RETIRED } engagement;

typedef struct participant {
    engagement engagement;
    char device[CORF_MAX_DEVICE + 1]; /* from here on, its last report */
    uint64_t samples;
    double compute, bandwidth, loss, accuracy;
} participant;

DEFINE_FACET(participant_of, participant, FACET_ROUNDS)

typedef struct job_rounds {
    job *job;
    roster *roster;
    job_answers *answers;
    step_commits *commits;
    Wire__Plan plan; /* valid once `planned` */
    bool planned;
    bool training;        /* otherwise, reports are being gathered */
    bool finishing;       /* some trainer has been told to finish */
    uint64_t rollbacks;   /* that the rounds have followed */
    nanoseconds began_at; /* of the gathering or the training; 0 until that is seen to have begun */
    uint64_t revision;    /* counts the changes that other modules may be waiting for */
} job_rounds;

corf_status rounds_serve_report(job_rounds *self, member_request *request);

/* Whether a trainer's steps are updates for a round. */
bool rounds_engage(const member *trainer);

/* Takes such an update, whose contribution has been noted, and makes its trainer wait. */
corf_status rounds_take_update(job_rounds *self, member *trainer);
void rounds_reconcile(job_rounds *self);

/* Whether a round could begin with the trainers that have reported. This starts the deadline. */
bool rounds_are_gathered(job_rounds *self);
bool rounds_are_over(const job_rounds *self);

/* Answers one trainer's report, or all that are still unanswered. */
void rounds_order(job_rounds *self, member *trainer, corf_verdict verdict, uint32_t local_steps);
void rounds_order_rest(job_rounds *self, corf_verdict verdict);

/* Before a round opens: trainers that have not reported are not waited for again until they do. */
void rounds_pass_over_silent(job_rounds *self);

/* Whether the present phase waits for this trainer. */
bool rounds_await(const job_rounds *self, const member *trainer);

/* Appends what the member waits for, and returns true, if that is not simply other trainers. */
bool rounds_explain(job_rounds *self, const member *waiter, char text[REASON_SIZE]);

void rounds_keep(job_rounds *self, archive *archive, Saved__Job *saved);
void rounds_keep_offer(member *trainer, archive *archive, Wire__Offer *saved);
void rounds_keep_member(member *trainer, archive *archive, Saved__Member *saved);
