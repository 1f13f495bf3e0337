/* The work queue of a batch loop: which batches of the epoch are finished, and who has leased the
 * others. In SYNC the first batches_per_step leases are the slots of the current step; in the other
 * modes a trainer leases several batches at a time. training/loops.h serves the requests. */
#pragma once

#include "coordinator/progress/clocks.h"

/* These numbers are stored. */
typedef enum lease_state { LEASE_FREE, LEASE_RESERVED, LEASE_HELD, LEASE_REPORTED } lease_state;

/* A batch that has been taken from the cursor and is not finished. */
typedef struct batch_lease {
    uint64_t batch;
    lease_state state;
    member *holder;
    uint32_t attempts;     /* that have failed */
    uint64_t contribution; /* once it is reported */
    bool is_tentative;     /* it was granted unasked, so its holder may not have begun it */
} batch_lease;

typedef struct batch_queue {
    job *job;
    roster *roster;
    bool begun;   /* some epoch has been opened */
    bool stopped; /* no more batches are handed out */
    bool ended;   /* the trainers have been told so */
    /* It was stopped when a SYNC step had only tentative slots out. No more are dealt until one of
     * those is reported, and the step is dropped if all are declined. */
    bool is_in_doubt;
    uint64_t epoch, count, cursor, finished;
    LIST(batch_lease) leases; /* by batch, ascending */
} batch_queue;

static inline bool queue_is_open(const batch_queue *self)
{
    return self->begun && !self->ended;
}

/* Whether the epoch has nothing left to hand out or to wait for. */
bool queue_is_through(const batch_queue *self);
batch_lease *queue_find(const batch_queue *self, uint64_t batch);

void queue_open(batch_queue *self, uint64_t epoch, uint64_t count);
void queue_stop(batch_queue *self);
void queue_end(batch_queue *self);

/* Drops the batches that a stopped epoch will not train. */
void queue_prune(batch_queue *self);

/* Takes batches from the cursor until there are `count` leases, and returns how many there are of
 * those first `count`. */
size_t queue_fill(batch_queue *self, size_t count);

/* These three append the batches that they hand out to `granted`. The second is for the modes other
 * than SYNC, and the third for SYNC. */
void queue_grant(batch_lease *lease, lease_state state, member *trainer, number_list *granted);
void queue_lease(batch_queue *self, member *trainer, size_t wanted, bool holds_none,
                 number_list *granted);
void queue_reserve(batch_queue *self, member *trainer, number_list *granted);

/* Grants a trainer a slot that it has reserved, before it has asked for that. */
void queue_grant_tentatively(batch_lease *lease, number_list *granted);

/* Takes a trainer's word that it has begun a slot. */
void queue_confirm(batch_lease *lease);

/* Takes a trainer's word that it has not begun a slot, which stays reserved for it. */
void queue_decline(batch_lease *lease);

/* Takes a trainer's word that it has finished batches. In SYNC they then await their commit. */
void queue_report(batch_queue *self, const member *trainer, const Wire__Batches *message);

/* The first `count` batches have been committed. */
void queue_commit(batch_queue *self, size_t count);

/* Takes back the batches that a trainer drops as it leaves its loop, or all that it has; with
 * `is_blamed`, as failed attempts. CORF_ABORTED, for the job, if some batch has had its last. */
corf_status queue_take_dropped(batch_queue *self, const member *trainer,
                               const Wire__Batches *message);
corf_status queue_release(batch_queue *self, member *trainer, bool is_blamed);

/* The queue as a checkpoint holds it, once its first `committed` batches are finished; NULL if no
 * epoch has been opened. queue_adopt() takes that too. */
Checkpoint__Queue *queue_capture(batch_queue *self, size_t committed);
void queue_adopt(batch_queue *self, Checkpoint__Queue *saved);

/* The second needs the members, and the message of the first. */
void queue_keep(batch_queue *self, archive *archive, Saved__Job *saved);
corf_status queue_keep_leases(batch_queue *self, archive *archive, Saved__Queue *saved);
