/* A job's coordinator: members, health, the catalog, the partition map, steps and batches.
 *
 * It does no I/O. The shell gives it packets and the time, then stores coordinator_changes(), and
 * only then sends the outbox: a decision is stored before it is announced. */
#ifndef CORF_COORDINATOR_COORDINATOR_H
#define CORF_COORDINATOR_COORDINATOR_H

#include "common/clock.h"
#include "common/figures.h"
#include "common/text.h"
#include "common/wire.h"

typedef struct job job;

typedef struct job_config {
    uint32_t servers, replicas, least_trainers, most_trainers;
    uint32_t partitions; /* 0: as many as its checkpoint has, or DEFAULT_PARTITIONS */
    nanoseconds heartbeat_timeout, orphan_timeout;
    uint64_t folder;              /* the identity of --checkpoint-dir, or 0 */
    nanoseconds checkpoint_every; /* 0: only on request */
    uint32_t checkpoint_keep;     /* 0: all */
    bool has_fallback;            /* no `folder`, but one for tables that nothing has saved */
    bool rereads_folder;          /* the shell takes the chore of that name */
    char run_name[NAME_SIZE];     /* empty: none was given */
    bool exit_when_done;
    bool spare_servers; /* there may be more than partitions, as the simulator has */
    bool durable;       /* the shell stores changes */
} job_config;

/* The outbox must outlast the job. */
job *coordinator_new(const job_config *config, outbox *out, nanoseconds now);
void coordinator_free(job *self);

/* Takes a stored entry. Give all of them, in the order of their keys, before anything else. */
corf_status coordinator_restore(job *self, const char *key, slice value, nanoseconds now);

/* Takes the packed manifest of the folder's last checkpoint, after any stored entries. A new job
 * resumes from it, and any job is rolled back to it. */
corf_status coordinator_take_checkpoint(job *self, slice manifest);

void coordinator_receive(job *self, const packet *received, nanoseconds now);

/* Acts on what has been received and on what is due. Returns when to call again. */
nanoseconds coordinator_tick(job *self, nanoseconds now);

/* Begins to end the job, with a last checkpoint if it has a folder for them. */
void coordinator_stop(job *self, const char *why, nanoseconds now);

/* Ends it without waiting for that. */
void coordinator_give_up(job *self, nanoseconds now);

/* Prepares to leave the job to another coordinator, which may never come: takes a checkpoint, and
 * gives servers that are being terminated too the time to say so, which stops the job. */
void coordinator_begin_leaving(job *self, nanoseconds now);
bool coordinator_may_leave(const job *self);

/* Something to do in the checkpoint folder: one of these. */
typedef struct chore {
    uint64_t discard; /* the number of a partial checkpoint */
    slice publish;    /* a packed manifest, valid until coordinator_published() */
    uint64_t verify;  /* a checkpoint that must still load; answered by coordinator_published() */
    bool reread;    /* complete any rescue, and give the last checkpoint to coordinator_reread() */
    slice progress; /* a packed checkpoint.Progress to store, valid until the next call */
} chore;

/* Gives each chore once. */
bool coordinator_chore(job *self, chore *next);

/* A failure's sentence is this thread's. */
void coordinator_published(job *self, corf_status status, nanoseconds now);

/* Likewise. `manifest` is empty if the folder has no checkpoint. */
void coordinator_reread(job *self, corf_status status, slice manifest, nanoseconds now);

/* The shell has found that a checkpoint no longer loads; this thread's sentence says why. */
void coordinator_miss_checkpoint(job *self, uint64_t number, nanoseconds now);

/* For the shell's own use of the status. It is ready when the servers have given their present
 * figures, or have had some time to. The last gives it once, as JSON, for slice_drop(). */
void coordinator_ask_status(job *self, nanoseconds now);
bool coordinator_status_is_ready(job *self, nanoseconds now);
slice coordinator_take_status(job *self);

/* What the job has done since the last sample. */
typedef struct job_sample {
    double steps, rates[COUNTERS]; /* a second */
    scalars scalars;
} job_sample;

void coordinator_sample(job *self, job_sample *sample, nanoseconds now);

typedef struct change {
    char key[NAME_SIZE + 16];
    slice value; /* with no owner: delete the key */
} change;

/* What to store, all or nothing, before sending. Valid until the next call on the job. */
const change *coordinator_changes(job *self, size_t *count);

typedef enum job_outcome {
    JOB_GOES_ON,
    JOB_DONE,
    JOB_FAILED,
    JOB_STALE, /* what was restored belongs to a job that is gone: erase it and begin anew */
} job_outcome;

job_outcome coordinator_outcome(const job *self);

#endif
