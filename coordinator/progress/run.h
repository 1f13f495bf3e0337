/* A run is the batch loops of one execution of a program, over however many jobs. A job that takes
 * up a checkpoint resumes its run, and so passes over the loops that are finished. If the whole run
 * was finished, that would silently train nothing, so the job must have been given a name: the
 * run's own to go on with it, or another to count epochs from 0. */
#pragma once

#include "coordinator/progress/queue.h"

typedef struct training_run {
    job *job;
    roster *roster;
    batch_queue *queue;
    char name[NAME_SIZE];         /* empty: the default */
    bool is_finished;             /* its trainers have left on purpose */
    bool needs_name;              /* it was finished, and this job was started without a name */
    bool has_looped;              /* a trainer of this job has been in a batch loop */
    corf_ending ending;           /* as a trainer or their launcher has said since then */
    char resumption[REASON_SIZE]; /* where this job has taken it up; empty if it began it */
} training_run;

const char *run_name(const training_run *self);

/* Takes up a checkpoint's run and its queue, unless the job's run is another. At the start of the
 * job, this decides which run it is. */
void run_adopt(training_run *self, const Checkpoint__Job *saved, bool is_start);

/* Logs where a job that has taken up a checkpoint goes on. `inexact` is as in its manifest. */
void run_log_resumption(training_run *self, uint64_t checkpoint, const char *inexact);

/* Refuses a loop that would be passed over without anyone having asked for that. */
corf_status run_check_epoch(const training_run *self, uint64_t epoch);

/* Refuses a loop whose `count` of batches is not that of the run which the job has resumed. */
corf_status run_check_count(const training_run *self, uint64_t epoch, uint64_t count);

/* A trainer has entered a loop or goes on in one, which outdates what was said of the run's end. */
void run_note_work(training_run *self);
void run_note_new_epoch(training_run *self);

/* A trainer's own word that it was interrupted outweighs whatever its launcher says later. */
void run_note_ending(training_run *self, corf_ending ending);

/* With no trainers left, decides whether the run is finished. Returns whether that has changed. */
bool run_reconcile(training_run *self);

/* This follows queue_keep(). */
void run_keep(training_run *self, archive *archive, Saved__Job *saved);
