/* Workload S and its variants. Each step pulls a batch of keys, pushes a gradient for each, and
 * waits until that has been applied. */
#pragma once

#include "bench/command/bench.h"

corf_status measure_sparse(const bench *bench, measurement *result);

/* The rest runs S a step at a time, for the workloads that disturb it. */
typedef struct sparse_workload sparse_workload;

/* Makes and fills the table. The baseline is not timed, and only checks it. Free `*workload` after
 * a failure too. sparse_free() takes NULL. */
corf_status sparse_new(const bench *bench, sparse_workload **workload);
void sparse_free(sparse_workload *self);

/* Each step has STEP_KEYS keys. */
size_t sparse_steps_in_round(const sparse_workload *self);
corf_status sparse_take_steps(sparse_workload *self, size_t count);

/* Has the baseline take the same steps, and compares the rows. */
corf_status sparse_check(sparse_workload *self);
