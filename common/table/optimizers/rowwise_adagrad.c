/* Adagrad with one sum of squares for a whole row. */
#include "kvstore/optimizers/optimizer.h"

KERNEL void step(const terms *terms, const corf_optimizer *settings, float *weights,
                 const float *gradient)
{
    (void)settings;
    float *squares = weights + terms->dim;
    *squares += mean_square(terms, gradient);
    float rate = terms->lr / (sqrtf(*squares) + terms->eps);
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++)
        weights[d] = bounded(terms, weights[d] - rate * effective(terms, gradient[d], 0));
}

DEFINE_UPDATE(update_rowwise_adagrad, step)
