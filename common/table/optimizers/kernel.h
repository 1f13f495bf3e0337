/* What the optimizers share. Each is a file that says how one row takes one step, and a row in
 * the table of rule.c. common/optimizer_spec.c has their settings and the size of their state. */
#ifndef CORF_KVSTORE_OPTIMIZERS_OPTIMIZER_H
#define CORF_KVSTORE_OPTIMIZERS_OPTIMIZER_H

#include <math.h>

#include "common/vector.h"
#include "corf.h"

typedef struct update {
    corf_optimizer settings; /* with this update's learning rate */
    float *const *rows;      /* NULL skips a row, with its gradient */
    const float *gradients;
    size_t count, dim, row_bytes;
    float divisor;
} update;

typedef void update_function(const update *update);

update_function update_sgd;
update_function update_adagrad;
update_function update_rowwise_adagrad;
update_function update_adam;
update_function update_ftrl;
update_function update_sum;
update_function update_paddle_adagrad;

/* What a row's step needs. Where `plain` or `dim` is a constant, the compiler makes use of it. */
typedef struct terms {
    size_t dim;
    bool plain; /* no divisor, weight decay or bounds */
    float lr, eps, divisor, decay, low, high;
} terms;

KERNEL terms terms_of(const update *update)
{
    const corf_optimizer *settings = &update->settings;
    return (terms){
        .dim = update->dim,
        .plain = update->divisor == 1 && settings->weight_decay == 0 &&
                 isinf(settings->min_weight) && isinf(settings->max_weight),
        .lr = (float)settings->lr,
        .eps = (float)settings->eps,
        .divisor = update->divisor,
        .decay = settings->decoupled ? 0 : (float)settings->weight_decay,
        .low = (float)settings->min_weight,
        .high = (float)settings->max_weight,
    };
}

/* The gradient that a rule sees. */
KERNEL float effective(const terms *terms, float pushed, float weight)
{
    return terms->plain ? pushed : pushed / terms->divisor + terms->decay * weight;
}

KERNEL float bounded(const terms *terms, float weight)
{
    if (terms->plain)
        return weight;
    weight = weight < terms->low ? terms->low : weight;
    return weight > terms->high ? terms->high : weight;
}

/* Sums in LANES fixed lanes, so that the order does not depend on the vector unit. */
KERNEL float mean_square(const terms *terms, const float *gradient)
{
    float lanes[LANES] = {0};
    for (size_t at = 0; at < terms->dim; at += LANES) {
        size_t width = MIN(terms->dim - at, (size_t)LANES);
        EACH_LANE
        for (size_t lane = 0; lane < width; lane++) {
            float g = effective(terms, gradient[at + lane], 0);
            lanes[lane] += g * g;
        }
    }
#pragma GCC unroll 4
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        EACH_LANE
        for (size_t lane = 0; lane < half; lane++)
            lanes[lane] += lanes[lane + half];
    }
    return lanes[0] / (float)terms->dim;
}

enum { UPDATE_AHEAD = 16 };

/* Defines the update_function `name` from step(terms, settings, row, gradient). */
#define DEFINE_UPDATE(name, step)                                                                  \
    KERNEL void each_row(const update *job, terms terms, size_t dim, bool plain)                   \
    {                                                                                              \
        terms.dim = dim;                                                                           \
        terms.plain = plain;                                                                       \
        for (size_t i = 0; i < job->count; i++) {                                                  \
            if (i + UPDATE_AHEAD < job->count && job->rows[i + UPDATE_AHEAD])                      \
                prefetch_row(job->rows[i + UPDATE_AHEAD], job->row_bytes);                         \
            if (job->rows[i])                                                                      \
                step(&terms, &job->settings, job->rows[i], job->gradients + i * dim);              \
        }                                                                                          \
    }                                                                                              \
    KERNEL void all_rows(const update *job)                                                        \
    {                                                                                              \
        terms terms = terms_of(job);                                                               \
        if (terms.plain && terms.dim == LANES)                                                     \
            each_row(job, terms, LANES, true);                                                     \
        else if (terms.plain)                                                                      \
            each_row(job, terms, terms.dim, true);                                                 \
        else                                                                                       \
            each_row(job, terms, terms.dim, false);                                                \
    }                                                                                              \
    COMPILE_FOR_EACH_UNIT(kernels, all_rows, const update *);                                      \
    void name(const update *job)                                                                   \
    {                                                                                              \
        RUN_KERNEL(kernels, job);                                                                  \
    }

#endif
