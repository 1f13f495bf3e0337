/* Stochastic gradient descent, as torch.optim.SGD.
 * State: none, or with momentum the velocity [dim]. */
#include "common/table/optimizers/kernel.h"

KERNEL void step_with_momentum(const step_terms *terms, float momentum, bool nesterov,
                               float *weights, const float *gradient)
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

KERNEL void step(const step_terms *terms, float *weights, const float *gradient)
{
    const corf_optimizer *settings = terms->settings;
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

DEFINE_KERNELS(step);

const optimizer_type sgd_optimizer = {
    .name = "SGD",
    .defaults = {.kind = CORF_SGD, .lr = 1e-3, NO_BOUNDS},
    .takes = {.momentum = 1, .nesterov = true, .weight_decay = 1},
    .kernels = kernels,
    .bound = STEP_LINEAR,
};

corf_optimizer corf_sgd(double lr)
{
    return optimizer_with_rate(&sgd_optimizer, lr);
}
