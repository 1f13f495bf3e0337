/* A job's coordinator: members, health, the catalog, the partition map, steps and batches.
 *
 * It is a state machine that does no I/O, for one thread. In each turn the shell gives it packets,
 * calls coordinator_tick(), stores coordinator_writes(), and only then sends the outbox: a decision
 * is stored before it is announced. */
#pragma once

#include "coordinator/core/shell.h"

typedef struct coordinator coordinator;

/* The outbox must outlast the coordinator. */
coordinator *coordinator_new(const job_config *config, outbox *out, nanoseconds now);
void coordinator_free(coordinator *self);

/* Takes a stored entry. Give all of them, in the order of their keys, before anything else. */
corf_status coordinator_restore(coordinator *self, const char *key, slice value, nanoseconds now);

/* Takes the packed manifest of the folder's last checkpoint, after any stored entries. A new job
 * resumes from it, and any job is rolled back to it. */
corf_status coordinator_take_checkpoint(coordinator *self, slice manifest);

void coordinator_receive(coordinator *self, const packet *received, nanoseconds now);

/* Acts on what has been received and on what is due. Returns when to call again. */
nanoseconds coordinator_tick(coordinator *self, nanoseconds now);

/* What to store, all or nothing, before sending. Valid until the next call on the coordinator. */
const disk_entry *coordinator_writes(coordinator *self, size_t *count);
job_outcome coordinator_outcome(const coordinator *self);

/* Begins to end the job, with a last checkpoint if it has a folder for them. */
void coordinator_stop(coordinator *self, const char *reason, nanoseconds now);

/* Ends the job without waiting for that checkpoint. */
void coordinator_give_up(coordinator *self, nanoseconds now);

/* Prepares to leave the job to another coordinator, which may never come: takes a checkpoint, and
 * gives servers that are being terminated too the time to say so, which stops the job. */
void coordinator_begin_leaving(coordinator *self, nanoseconds now);
bool coordinator_may_leave(const coordinator *self);

/* Gives each task once. Returns false when there are no more. */
bool coordinator_take_task(coordinator *self, folder_task *task);

/* These answer tasks. A failure takes this thread's error message. `manifest` is empty if the
 * folder has no checkpoint. */
void coordinator_published(coordinator *self, corf_status status, nanoseconds now);
void coordinator_reread(coordinator *self, corf_status status, slice manifest, nanoseconds now);

/* The shell has found that a checkpoint no longer loads; this thread's error message says why. */
void coordinator_miss_checkpoint(coordinator *self, uint64_t number, nanoseconds now);

/* For the shell's own use of the status. The first returns whether one that it has asked for, now
 * or before, is ready: the servers have given their present metrics, or have had some time to. The
 * second then gives it once, as JSON, for slice_drop(). */
bool coordinator_poll_status(coordinator *self, bool asks, nanoseconds now);
slice coordinator_take_status(coordinator *self);

void coordinator_sample(coordinator *self, job_sample *sample, nanoseconds now);

/* For tests: the modules of control/modules.h, and whether the next tick has nothing to act on. */
struct job_modules *coordinator_modules(coordinator *self);
bool coordinator_is_reconciled(const coordinator *self);
