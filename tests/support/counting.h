/* The model that test trainers train. It counts: with SGD at a rate of 1 and gradients of -1 the
 * sums are exact in every mode, so a lost, repeated or halved step shows. */
#pragma once

#include "common/base/error.h"

/* A counter is this many rows, so that each server has a part of it. */
enum { COUNTER_ROWS = 16, COUNTER_DIM = 2, DENSE_COUNTER_VALUES = 3 };

/* Settings on which a job's trainers must agree. */
enum { TRAINER_BATCHES_PER_STEP = 4, TRAINER_GEO_STEPS = 3, TRAINER_MAX_ATTEMPTS = 1000 };

/* Every step adds 1 to the first, and to its trainer's or its batch's own. */
#define ALL_STEPS 0
#define STEPS_OF(rank) (1 + (uint64_t)(rank))
#define TIMES_TRAINED(batch) (10000 + (uint64_t)(batch))

typedef struct counting {
    corf_comm *comm;
    corf_table *counters; /* "counters" */
    corf_table *dense;    /* "dense": counts all steps too */
    corf_table *weights;  /* "weights": Adagrad, with gradients that depend on its values */
} counting;

corf_status counting_open(corf_comm *comm, counting *model);

/* The pushes of a step, in two halves. */
corf_status counting_push_own(const counting *model, uint64_t counter);
corf_status counting_push_shared(const counting *model);

/* Pulls the weights, and pushes a gradient that depends only on them and on `batch`. */
corf_status counting_train_weights(const counting *model, uint64_t batch);

/* A hash of the weights' bits. */
corf_status counting_digest(const counting *model, uint64_t *digest);

/* The least and the most among a counter's values; for ALL_STEPS, among the dense ones too. */
typedef struct count_range {
    long least, most;
} count_range;

corf_status counting_read(const counting *model, uint64_t counter, count_range *range);
