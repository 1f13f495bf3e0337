/* Workload S a step at a time, for the workloads that disturb it. */
#ifndef CORF_TOOLS_BENCH_SPARSE_H
#define CORF_TOOLS_BENCH_SPARSE_H

#include "tools/bench/bench.h"

typedef struct sparse sparse;

/* Makes and fills the table. The floor only checks it. Free `*made` after a failure too;
 * sparse_free() takes NULL. */
corf_status sparse_new(const bench *bench, sparse **made);
void sparse_free(sparse *self);

/* Each step is STEP_KEYS keys. */
size_t sparse_steps_in_round(const sparse *self);
corf_status sparse_take_steps(sparse *self, size_t count);

/* Has the floor take the same steps, and compares the rows. */
corf_status sparse_check(sparse *self);

#endif
