/* A SYNC trainer that does next to nothing: each step adds 1 to one value. */
#ifndef CORF_TESTS_CORE_LIGHT_H
#define CORF_TESTS_CORE_LIGHT_H

#include "common/error.h"

typedef struct light {
    corf_comm *comm;
    corf_table *table;
    corf_batches *loop; /* NULL with plain steps */
} light;

/* With `batches_per_step`, its steps are the batches of an endless loop. */
corf_status light_start(const char *coordinator, uint32_t batches_per_step, light *self);
corf_status light_step(const light *self);

/* The value: the number of contributions that have been committed. */
corf_status light_total(const light *self, float *total);

#endif
