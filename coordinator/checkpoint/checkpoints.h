/* Taking checkpoints. An attempt polls the shards for whether anything has changed, has each head
 * write its part, and has the shell publish the manifest. The record that begins the writing is a
 * marker in the journal, as in a Chandy-Lamport snapshot.
 *
 * Whoever wants a checkpoint gets a request number, and an attempt serves all the numbers that were
 * given out before it began. No success is reported from memory: if nothing has changed, the shell
 * looks whether the last checkpoint is still there. */
#pragma once

#include "coordinator/checkpoint/manifest.h"
#include "coordinator/placement/placement.h"

/* What one shard is to write. */
typedef struct shard_part {
    uint64_t server;
    uint32_t worker;
    LIST(uint32_t) partitions;
    slice written;      /* its packed checkpoint.Part, once it has */
    uint64_t bytes;     /* so far */
    bool holds_writers; /* for lack of memory */
} shard_part;

typedef enum checkpoint_phase {
    CHECKPOINT_IDLE,
    CHECKPOINT_POLLING,
    CHECKPOINT_WRITING,
    CHECKPOINT_PUBLISHING,
    CHECKPOINT_VERIFYING, /* nothing has changed, but the last one may be gone from the disk */
} checkpoint_phase;

typedef struct checkpoint_attempt {
    checkpoint_phase phase;
    uint64_t serves;      /* the requests up to this one */
    uint64_t poll;        /* the position of its usage poll */
    bool has_changes;     /* some shard has said so */
    uint64_t parent;      /* the checkpoint of which it is a delta, or 0 */
    uint64_t map_version; /* whose heads write it */
    uint64_t position;    /* of its Save record */
    LIST(shard_part) parts;
    slice contents, manifest; /* a packed checkpoint.Job, and the Manifest that holds it */
    uint64_t captured_at;     /* the journal's position when `contents` was captured */
    bool handed_over;         /* to the shell */
    nanoseconds began_at, moved_at;
    bool stalled; /* it has made no progress for a while, which has been logged */
    bool overdue; /* for so long that only a stop still waits for it */
} checkpoint_attempt;

typedef enum reread_phase { REREAD_NOT_YET, REREAD_WANTED, REREAD_ASKED, REREAD_DONE } reread_phase;

typedef struct job_checkpoints {
    job *job;
    roster *roster;
    journal *journal;
    placement *placement;
    job_manifest *manifest;

    uint64_t requested, resolved, succeeded; /* the last request that each is true of */
    failure failure;                         /* of the last attempt */
    nanoseconds due_at;                      /* of the next one by the clock */
    nanoseconds current_at; /* when the last checkpoint was last known to have all of the job */
    bool batches_unsaved;   /* a batch loop has begun or ended without its checkpoint */
    bool failure_is_saved;  /* a checkpoint has been requested since the job failed */
    uint64_t revision;      /* counts requests, and the times that all of them were failed */

    checkpoint_attempt attempt;
    uint64_t attempted;        /* no number is used twice: a shard may still be writing under it */
    uint64_t tracked_version;  /* the heads of this map know whether they have changed since */
    bool has_base;             /* they also know how, so they can write a delta */
    uint64_t written_position; /* of the last Save whose parts have all been reported */
    number_list discarded;     /* partial checkpoints, for the shell to remove */

    reread_phase reread;
    nanoseconds loading_since;
    bool folder_is_awaited; /* while the job waits for a slow folder, no trainer's time-out runs */
} job_checkpoints;

/* Whether the shell is at work on the attempt, which cannot then be called off. */
static inline bool checkpoints_are_with_shell(const job_checkpoints *self)
{
    return self->attempt.phase >= CHECKPOINT_PUBLISHING;
}

uint64_t checkpoints_request(job_checkpoints *self);

/* Requests one unless the job has no folder, or is about to take its last. */
void checkpoints_suggest(job_checkpoints *self);

/* CORF_DONE once a checkpoint holds all that came before the request, CORF_OK until then. */
corf_status checkpoints_outcome(const job_checkpoints *self, uint64_t request);

/* Whether a batch loop may begin or end. It may when the checkpoint has failed, too. `*request`
 * starts as 0. */
bool checkpoints_gate(job_checkpoints *self, uint64_t *request);
corf_status checkpoints_serve(job_checkpoints *self, member_request *request);

/* Returns whether the attempt may now be able to go on. */
bool checkpoints_hear_report(job_checkpoints *self, const member *server,
                             const Wire__Report *report);
void checkpoints_reconcile(job_checkpoints *self);

/* Fails every request so far with this thread's error message, and abandons the attempt. */
void checkpoints_cancel(job_checkpoints *self, corf_status status);

/* The shards now hold the last checkpoint and nothing else. If there is none, one is taken. */
void checkpoints_note_reset(job_checkpoints *self);

/* Has the shell look for a newer checkpoint, once. Returns whether that is over. */
bool checkpoints_reread(job_checkpoints *self);

/* Appends whom the attempt waits for. */
void checkpoints_explain(const job_checkpoints *self, char text[REASON_SIZE]);

/* For the shell; coordinator.h has their contracts. */
bool checkpoints_take_task(job_checkpoints *self, folder_task *task);
void checkpoints_note_published(job_checkpoints *self, corf_status status);
corf_status checkpoints_note_reread(job_checkpoints *self, corf_status status, slice manifest);
void checkpoints_note_missing(job_checkpoints *self, uint64_t number);

void checkpoints_keep(job_checkpoints *self, archive *archive, Saved__Job *saved);
void checkpoints_free(job_checkpoints *self);
