/* Stochastic gradient descent, with or without momentum, as torch.optim.SGD. */
#include "kvstore/optimizers/optimizer.h"

KERNEL void step_with_momentum(const terms *terms, float momentum, bool nesterov, float *weights,
                               const float *gradient)
{
    float *velocity = weights + terms->dim;
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++) {
        float g = effective(terms, gradient[d], weights[d]);
        velocity[d] = momentum * velocity[d] + g;
        float direction = nesterov ? g + momentum * velocity[d] : velocity[d];
        weights[d] = bounded(terms, weights[d] - terms->lr * direction);
    }
}

KERNEL void step(const terms *terms, const corf_optimizer *settings, float *weights,
                 const float *gradient)
{
    if (settings->nesterov) {
        step_with_momentum(terms, (float)settings->momentum, true, weights, gradient);
    } else if (settings->momentum != 0) {
        step_with_momentum(terms, (float)settings->momentum, false, weights, gradient);
    } else {
        EACH_LANE
        for (size_t d = 0; d < terms->dim; d++) {
            float g = effective(terms, gradient[d], weights[d]);
            weights[d] = bounded(terms, weights[d] - terms->lr * g);
        }
    }
}

DEFINE_UPDATE(update_sgd, step)
