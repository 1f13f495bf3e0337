/* Adagrad, as torch.optim.Adagrad. */
#include "kvstore/optimizers/optimizer.h"

KERNEL void step(const terms *terms, const corf_optimizer *settings, float *weights,
                 const float *gradient)
{
    (void)settings;
    float *squares = weights + terms->dim;
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++) {
        float g = effective(terms, gradient[d], weights[d]);
        squares[d] += g * g;
        float change = terms->lr * g / (sqrtf(squares[d]) + terms->eps);
        weights[d] = bounded(terms, weights[d] - change);
    }
}

DEFINE_UPDATE(update_adagrad, step)
