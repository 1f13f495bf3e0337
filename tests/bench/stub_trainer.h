/* A SYNC trainer that does next to nothing: each step adds 1 to one value. */
#pragma once

#include "common/base/error.h"

typedef struct stub_trainer {
    corf_comm *comm;
    corf_table *table;
    corf_batches *loop; /* NULL with plain steps */
} stub_trainer;

/* With `batches_per_step`, its steps are the batches of an endless loop. */
corf_status stub_trainer_start(const char *coordinator, uint32_t batches_per_step,
                               stub_trainer *self);
corf_status stub_trainer_step(const stub_trainer *self);

/* The value: the number of contributions that have been committed. */
corf_status stub_trainer_total(const stub_trainer *self, float *total);
