/* What the optimizers' arithmetic shares. An optimizer says how one row takes one step, and
 * DEFINE_KERNELS() specialises a loop over rows from that for each vector unit.
 *
 * Replicas must compute the same bits on any processor. So a step uses only + - * / and sqrtf(),
 * which are correctly rounded, and sums across a row only in a fixed order. */
#pragma once

#include "common/numeric/vector.h"
#include "common/table/optimizers/optimizer.h"

/* What a row's step needs. Where `plain` or `dim` is a constant, the compiler makes use of it. */
typedef struct step_terms {
    const corf_optimizer *settings;
    size_t dim;
    bool plain; /* no divisor, weight decay or bounds */
    float lr, eps, divisor, decay, low, high;
} step_terms;

KERNEL step_terms terms_of(const update_batch *batch)
{
    const corf_optimizer *settings = &batch->settings;
    return (step_terms){
        .settings = settings,
        .dim = batch->dim,
        .plain = batch->divisor == 1 && settings->weight_decay == 0 &&
                 isinf(settings->min_weight) && isinf(settings->max_weight),
        .lr = (float)settings->lr,
        .eps = (float)settings->eps,
        .divisor = batch->divisor,
        .decay = settings->decoupled ? 0 : (float)settings->weight_decay,
        .low = (float)settings->min_weight,
        .high = (float)settings->max_weight,
    };
}

/* The gradient that a step sees: what was pushed, over the divisor, with the weight's decay. */
KERNEL float effective(const step_terms *terms, float pushed, float weight)
{
    return terms->plain ? pushed : pushed / terms->divisor + terms->decay * weight;
}

/* Clamps a weight to the optimizer's bounds. */
KERNEL float bounded(const step_terms *terms, float weight)
{
    if (terms->plain)
        return weight;
    weight = weight < terms->low ? terms->low : weight;
    return weight > terms->high ? terms->high : weight;
}

/* The mean of a row's squared gradients. It sums in a fixed number of lanes, so that the order
 * does not depend on the vector unit. */
KERNEL float mean_square(const step_terms *terms, const float *gradient)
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

KERNEL void prefetch_for_later(const update_batch *batch, upcoming_records upcoming, size_t place)
{
    size_t later = place + UPDATE_AHEAD;
    if (place < upcoming.count)
        prefetch_row(upcoming.array + upcoming.numbers[place] * upcoming.record_bytes,
                     upcoming.record_bytes);
    else if (later < batch->count && batch->rows[later])
        prefetch_row(batch->rows[later], batch->row_bytes);
}

/* Defines `kernels` from step(terms, row, gradient). The commonest width has a loop of its own. */
#define DEFINE_KERNELS(step)                                                                       \
    KERNEL void each_row(const update_batch *batch, step_terms terms, size_t dim, bool plain)      \
    {                                                                                              \
        terms.dim = dim;                                                                           \
        terms.plain = plain;                                                                       \
        const upcoming_records upcoming = batch->upcoming;                                         \
        for (size_t i = 0; i < batch->count; i++) {                                                \
            prefetch_for_later(batch, upcoming, i);                                                \
            if (batch->rows[i])                                                                    \
                step(&terms, batch->rows[i], batch->gradients + i * dim);                          \
        }                                                                                          \
    }                                                                                              \
    KERNEL void all_rows(const update_batch *batch)                                                \
    {                                                                                              \
        step_terms terms = terms_of(batch);                                                        \
        if (terms.plain && terms.dim == LANES)                                                     \
            each_row(batch, terms, LANES, true);                                                   \
        else if (terms.plain)                                                                      \
            each_row(batch, terms, terms.dim, true);                                               \
        else                                                                                       \
            each_row(batch, terms, terms.dim, false);                                              \
    }                                                                                              \
    COMPILE_FOR_EACH_UNIT(kernels, all_rows, const update_batch *)
