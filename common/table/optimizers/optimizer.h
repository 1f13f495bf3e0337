/* The description of one kind of optimizer. Each file of this folder fills in one, and has a row in
 * common/table/optimizer_spec.c. Checking, describing, parsing and running an optimizer all work
 * from the description, so nothing else in the C code names it. */
#pragma once

#include <math.h>

#include "common/base/base.h"
#include "common/base/error.h"

/* Records that later steps will need. Prefetching one with each step has their cache misses overlap
 * the arithmetic, where a burst between two batches would leave each waiting for the other. */
typedef struct upcoming_records {
    const char *array;
    size_t record_bytes;
    const uint32_t *numbers;
    size_t count;
} upcoming_records;

/* One step for each of `count` rows. A row is `dim` values and then the optimizer's state. */
typedef struct update_batch {
    corf_optimizer settings; /* with this update's learning rate */
    float *const *rows;      /* NULL skips a row, with its gradient */
    const float *gradients;
    size_t count, dim, row_bytes;
    float divisor;
    upcoming_records upcoming; /* without any, the batch prefetches its own rows */
} update_batch;

typedef void update_kernel(const update_batch *batch);

/* How far a step without momentum or weight decay can move a row. Where that is known, ordinary
 * gradients cannot overflow it, and the store need not keep a backup during the step. */
typedef enum step_bound {
    STEP_UNBOUNDED,        /* always safe to say */
    STEP_LINEAR,           /* it adds at most the rate times the gradient */
    STEP_LINEAR_OVER_ROOT, /* the same, divided by eps plus the root of a sum in its state */
} step_bound;

typedef struct optimizer_type {
    const char *name;    /* as its Python class; the command line takes it in either case */
    const char *aliases; /* NULL, or other names for the command line, with spaces between */

    corf_optimizer defaults; /* with its kind; the rate is that of its Python class */
    corf_optimizer takes;    /* not 0 for each setting that it uses, the rate and bounds aside */

    /* NULL, or a check of its own, beyond the ranges of the settings. */
    corf_status (*check)(const corf_optimizer *settings);

    /* The floats of state. The state is stored as the kernel lays it out, so that layout never
     * changes. Do not count a momentum's buffer here: a momentum other than 0 adds one float for
     * each value by itself, and with a momentum of 0 the kernel must not touch it (see sgd.c). */
    uint32_t state_per_value, state_per_row;
    bool starts_at_accumulator; /* its first `dim` floats do, or its only one; the rest at 0 */
    bool is_row_wise;           /* a row's values affect each other, so it suits no dense table */

    update_kernel *const *kernels; /* one for each vector unit, from DEFINE_KERNELS() */
    step_bound bound;
} optimizer_type;

/* For `defaults`. */
#define NO_BOUNDS .min_weight = -INFINITY, .max_weight = INFINITY

/* The body of a public constructor. */
static inline corf_optimizer optimizer_with_rate(const optimizer_type *type, double lr)
{
    corf_optimizer optimizer = type->defaults;
    optimizer.lr = lr;
    return optimizer;
}
