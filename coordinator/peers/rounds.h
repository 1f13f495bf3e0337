/* Federated rounds. The trainers report, some are chosen, and the round is the SYNC step that those
 * take. So a round's number is the global step, and follows checkpoints and rollbacks. */
#ifndef CORF_COORDINATOR_ROUNDS_H
#define CORF_COORDINATOR_ROUNDS_H

#include "common/text.h"
#include "common/wire.h"
#include "coordinator/coordinator.h"
#include "coordinator/saved.pb-c.h"

struct member;
struct request;

/* A trainer's part in the rounds. These numbers are stored. */
typedef enum engagement { UNENGAGED, AVAILABLE, CHOSEN, LATE, RETIRED } engagement;

typedef struct participant {
    engagement engagement;
    char device[CORF_MAX_DEVICE + 1]; /* from here on, its last report */
    uint64_t samples;
    double compute, bandwidth, loss, accuracy;
} participant;

typedef struct rounds {
    Wire__Plan plan; /* valid once `planned` */
    bool planned;
    bool training;      /* otherwise, reports are being gathered */
    bool finishing;     /* some trainer has been told to */
    uint64_t rollbacks; /* that the rounds have followed */
    nanoseconds began;  /* the gathering or the training; 0 until it is seen to have */
} rounds;

/* ---- rounds.c ---- */

corf_status rounds_serve_report(job *self, const struct request *asked);

/* Whether a trainer's steps are updates; takes one, whose contribution has been read. */
bool rounds_engage(const struct member *trainer);
corf_status rounds_take_update(job *self, struct member *from);

void rounds_settle(job *self);

/* Whether a round could begin with those that have reported. */
bool rounds_are_gathered(job *self);
bool rounds_are_over(const job *self);

/* Answers a trainer's report. */
void rounds_order(job *self, struct member *to, corf_verdict verdict, uint32_t local_steps);

/* Whether the present phase waits for this trainer. */
bool rounds_await(const job *self, const struct member *one);

/* Appends what the member waits for, and returns true, if that is not simply other trainers. */
bool rounds_explain(job *self, const struct member *waiting, char text[SENTENCE_SIZE]);

/* ---- selection.c ---- */

/* Answers all reports, by the plan's rule. */
void selection_make(job *self);

/* For a program that decides instead. */
corf_status selection_show(job *self, const struct request *asked);
corf_status selection_take(job *self, const struct request *asked);

/* ---- participants.c: as messages. The readers take NULL. ---- */

Wire__Offer *participant_describe(arena *memory, struct member *from);
void participant_read(participant *to, const Wire__Offer *offer);
void rounds_take_plan(rounds *to, const Wire__Plan *plan);
Saved__Rounds *rounds_describe(arena *memory, rounds *from);
void rounds_restore(rounds *to, const Saved__Rounds *saved);

#endif
