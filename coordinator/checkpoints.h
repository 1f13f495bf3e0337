/* The job's last checkpoint, and the one that is being taken. */
#ifndef CORF_COORDINATOR_CHECKPOINTS_H
#define CORF_COORDINATOR_CHECKPOINTS_H

#include "coordinator/placement.h"

struct request;

/* What one shard is to write. */
typedef struct part {
    uint64_t server;
    uint32_t worker;
    LIST(uint32_t) partitions;
    slice written; /* its packed checkpoint.Part, once it has */
} part;

typedef enum checkpoint_phase {
    CHECKPOINT_IDLE,
    CHECKPOINT_SURVEYING,
    CHECKPOINT_WRITING,
    CHECKPOINT_PUBLISHING,
} checkpoint_phase;

typedef struct attempt {
    uint64_t serves; /* the requests up to this one */
    uint64_t survey; /* a journal position */
    bool changed;    /* some shard has said so */
    uint64_t parent, epoch;
    nanoseconds began_at;
    LIST(part) parts;
    slice job, manifest; /* packed */
    bool handed_over;    /* to the shell */
} attempt;

typedef struct checkpoints {
    /* The last complete one. */
    uint64_t number, step; /* 0: there is none */
    slice job;             /* its packed checkpoint.Job */
    uint32_t partitions, deltas;
    uint64_t full_bytes, delta_bytes;
    bool has_values[CORF_MAX_TABLES];

    uint64_t tracked_epoch; /* the heads of this map know whether they have changed since then */
    bool has_base;          /* and how */
    bool batches_unsaved;   /* a loop has begun or ended without its checkpoint */

    uint64_t requested, resolved, succeeded;
    failure failed; /* the last attempt */
    nanoseconds due_at;

    checkpoint_phase phase;
    uint64_t attempted; /* no number is used twice: a shard may still be writing under it */
    attempt attempt;
    numbers discarded; /* for the shell to remove */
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

/* The shards now hold the last checkpoint and nothing else. */
void checkpoints_note_reset(job *self);
void checkpoints_free(checkpoints *all);

/* ---- manifest.c ---- */

/* The job as a packed checkpoint.Job. */
slice manifest_capture(job *self);

/* The packed manifest of the attempt, whose parts are all written. */
slice manifest_make(job *self);

/* Makes that the last checkpoint. */
corf_status manifest_remember(job *self, slice packed);

/* Makes the job what it was at the last checkpoint, if there is one. */
corf_status manifest_adopt(job *self);

#endif
