/* Adds what is pushed. */
#include "kvstore/optimizers/optimizer.h"

KERNEL void step(const terms *terms, const corf_optimizer *settings, float *weights,
                 const float *gradient)
{
    (void)settings;
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++)
        weights[d] = bounded(terms, weights[d] + effective(terms, gradient[d], 0));
}

DEFINE_UPDATE(update_sum, step)
