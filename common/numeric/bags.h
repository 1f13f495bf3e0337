/* Sum pooling, as in an embedding bag. Rows are added from zero and in the order given, and each
 * product is rounded before it is added. So a trainer and a shard get the same bits, on any
 * processor. Any thread may call this. */
#pragma once

#include "common/base/base.h"

/* Term i is row `places[i]`, times `weights[i]` unless that array is NULL. */
typedef struct bag_terms {
    const float *rows;
    size_t width;
    const uint32_t *places;
    const float *weights;
} bag_terms;

/* Sums the terms from `first` up to `end`. */
void bag_sum(float *sum, const bag_terms *terms, size_t first, size_t end);

/* The backward pass of that: adds a bag's gradient, times each term's weight, to the term's row of
 * `sums`. It does not use `terms->rows`. */
void bag_spread(float *sums, const float *gradient, const bag_terms *terms, size_t first,
                size_t end);
