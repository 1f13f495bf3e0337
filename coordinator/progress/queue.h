/* The queue of a batch loop: which batches are finished, and who has the others. */
#ifndef CORF_COORDINATOR_QUEUE_H
#define CORF_COORDINATOR_QUEUE_H

#include "coordinator/members.h"

struct request;

/* These numbers are stored. */
typedef enum ticket_state { FREE, RESERVED, HELD, REPORTED } ticket_state;

/* A batch that has been taken from the cursor and is not finished. */
typedef struct ticket {
    uint64_t batch;
    ticket_state state;
    member *holder;
    uint32_t attempts; /* that have failed */
    uint64_t contribution;
} ticket;

typedef struct queue {
    bool begun, stopped, ended;
    bool run_finished; /* see runs.c */
    uint64_t epoch, count, cursor, finished;
    LIST(ticket) tickets;      /* by batch, ascending */
    uint64_t closing, opening; /* the checkpoints that its end, and the next epoch, wait for */
} queue;

/* ---- queue.c, and tickets.c, which hands the batches out ---- */

corf_status queue_serve(job *self, const struct request *asked);
void queue_settle(job *self);

/* Gives a departing trainer's batches back; with `blamed`, as failed attempts. */
void queue_release(job *self, member *trainer, bool blamed);
void queue_clear(queue *batches);

/* Whether the epoch has nothing left to hand out or to wait for. */
bool queue_is_through(const queue *batches);

ticket *tickets_find(queue *batches, uint64_t batch);
void tickets_lease(job *self, member *to, bool holds_none, numbers *granted);
void tickets_reserve(job *self, member *to, numbers *granted);
void tickets_commit(job *self);
void tickets_deal_slots(job *self);

/* Whether the batch goes out alone, so that a failure can be laid at its door. */
bool ticket_is_suspect(const job *self, const ticket *one);

#endif
