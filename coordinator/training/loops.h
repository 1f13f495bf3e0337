/* Trainers' batch loops: which epoch each is in, when the next one opens, and serving those that
 * wait for a batch. An epoch begins and ends on a checkpoint (rule 20 of docs/design.md). */
#pragma once

#include "coordinator/training/answers.h"
#include "coordinator/training/commits.h"

typedef struct batch_loops {
    job *job;
    roster *roster;
    batch_queue *queue;
    training_run *run;
    job_checkpoints *checkpoints;
    job_answers *answers;
    step_commits *commits;
    uint64_t closing, opening; /* the checkpoints that the epoch's end, and the next one, await */
    uint64_t revision;         /* counts the changes that other modules may be waiting for */
} batch_loops;

corf_status loops_serve(batch_loops *self, member_request *request);
void loops_reconcile(batch_loops *self);

/* Whether the trainers that want a batch are waiting for a checkpoint. */
bool loops_await_checkpoint(const batch_loops *self);

/* The queue has been rolled back, and the checkpoints that it awaited are void. */
void loops_reset(batch_loops *self);
void loops_keep_member(member *trainer, archive *archive, Saved__Member *saved);
