/* The job's last checkpoint, and the one that is being taken. */
#ifndef CORF_COORDINATOR_CHECKPOINTS_H
#define CORF_COORDINATOR_CHECKPOINTS_H

#include "coordinator/messages.h"
#include "coordinator/placement.h"

struct queue;
struct request;

/* What one shard is to write. */
typedef struct part {
    uint64_t server;
    uint32_t worker;
    LIST(uint32_t) partitions;
    slice written;      /* its packed checkpoint.Part, once it has */
    uint64_t bytes;     /* so far */
    bool holds_writers; /* for lack of memory */
} part;

typedef enum checkpoint_phase {
    CHECKPOINT_IDLE,
    CHECKPOINT_SURVEYING,
    CHECKPOINT_WRITING,
    CHECKPOINT_PUBLISHING,
    CHECKPOINT_VERIFYING, /* nothing has changed, but the last one may be gone from the disk */
} checkpoint_phase;

typedef struct attempt {
    uint64_t serves; /* the requests up to this one */
    uint64_t survey; /* a journal position */
    bool changed;    /* some shard has said so */
    uint64_t parent, epoch;
    uint64_t position; /* of its Save */
    nanoseconds began_at, moved_at;
    bool stalled, overdue; /* see stalls.c */
    LIST(part) parts;
    slice job, manifest; /* packed */
    bool handed_over;    /* to the shell */
} attempt;

typedef enum reread_phase { REREAD_NOT_YET, REREAD_WANTED, REREAD_ASKED, REREAD_DONE } reread_phase;

/* The last checkpoint.Progress. See progress.c. */
typedef struct progress_log {
    slice packed;
    bool handed_over;
    uint64_t landmarks, pace; /* hashes of what it had that is urgent, and of the rest */
    nanoseconds made_at;
} progress_log;

typedef struct checkpoints {
    /* The last complete one. */
    uint64_t number, step; /* 0: there is none */
    slice job;             /* its packed checkpoint.Job */
    uint32_t partitions, deltas;
    uint64_t full_bytes, delta_bytes;
    bool has_values[CORF_MAX_TABLES];
    char inexact[SENTENCE_SIZE]; /* as in its manifest */
    bool has_spare;              /* an older full one has rows, and shares no file with it */
    nanoseconds current_at;      /* when it was last known to have all of the job */

    uint64_t tracked_epoch; /* the heads of this map know whether they have changed since then */
    bool has_base;          /* and how */
    bool batches_unsaved;   /* a loop has begun or ended without its checkpoint */

    uint64_t requested, resolved, succeeded;
    failure failed; /* the last attempt */
    nanoseconds due_at;

    checkpoint_phase phase;
    uint64_t attempted; /* no number is used twice: a shard may still be writing under it */
    attempt attempt;
    uint64_t written_position; /* of the last Save whose parts have all been reported */
    numbers discarded;         /* for the shell to remove */

    reread_phase reread;
    nanoseconds loading_since;
    bool folder_is_awaited; /* as in a View */
    bool failure_is_saved;  /* one has been requested since the job failed */
    progress_log progress;
} checkpoints;

/* ---- checkpoints.c ---- */

uint64_t checkpoints_request(job *self);

/* CORF_DONE once a checkpoint holds all that came before the request, CORF_OK until then. */
corf_status checkpoints_outcome(const job *self, uint64_t request);

/* Whether a loop may begin or end. It does so when the checkpoint has failed, too. `*request`
 * starts as 0. */
bool checkpoints_gate(job *self, uint64_t *request);

corf_status checkpoints_serve(job *self, const struct request *asked);
void checkpoints_report(job *self, const struct member *server, const Wire__Report *report);
void checkpoints_settle(job *self);

/* Fails every request so far with this thread's sentence. */
void checkpoints_cancel(job *self, corf_status status);

/* The shards now hold the last checkpoint and nothing else. If there is none, one is taken. */
void checkpoints_note_reset(job *self);
void checkpoints_free(checkpoints *all);

/* Whether the shell is at work on the attempt, which cannot then be called off. */
static inline bool checkpoints_are_with_shell(const checkpoints *all)
{
    return all->phase == CHECKPOINT_PUBLISHING || all->phase == CHECKPOINT_VERIFYING;
}

/* Fails the requests so far with this thread's sentence, and lets the attempt go on. */
void checkpoints_release_waiters(job *self, corf_status status);

/* ---- stalls.c ---- */

void stalls_settle(job *self);

/* ---- progress.c ---- */

void progress_settle(job *self);

/* Whether the servers have every acknowledged write between them, so that a rescue could work. */
bool progress_is_rescuable(const job *self);

/* ---- manifest.c ---- */

/* The queue without its first `finished` tickets. */
Checkpoint__Queue *manifest_describe_queue(arena *memory, const struct queue *from,
                                           size_t finished);

/* The job as a checkpoint.Job, which points into it; and the same, packed. */
Checkpoint__Job *manifest_describe_job(job *self, arena *memory);
slice manifest_capture(job *self);

/* The packed manifest of the attempt, whose parts are all written. */
slice manifest_make(job *self);

/* Makes that the last checkpoint. */
corf_status manifest_remember(job *self, slice packed);

/* Makes the job what it was at the last checkpoint, or with none, at its start. */
corf_status manifest_adopt(job *self);

#endif
