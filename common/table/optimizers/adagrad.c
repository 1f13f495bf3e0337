/* Adagrad, as torch.optim.Adagrad. State: the sums of squared gradients [dim]. */
#include "common/table/optimizers/kernel.h"

KERNEL void step(const step_terms *terms, float *weights, const float *gradient)
{
    float *squares = weights + terms->dim;
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++) {
        float g = effective(terms, gradient[d], weights[d]);
        squares[d] += g * g;
        float change = terms->lr * g / (sqrtf(squares[d]) + terms->eps);
        weights[d] = bounded(terms, weights[d] - change);
    }
}

DEFINE_KERNELS(step);

const optimizer_type adagrad_optimizer = {
    .name = "Adagrad",
    .defaults = {.kind = CORF_ADAGRAD, .lr = 1e-2, .eps = 1e-10, NO_BOUNDS},
    .takes = {.weight_decay = 1, .initial_accumulator = 1, .eps = 1},
    .state_per_value = 1,
    .starts_at_accumulator = true,
    .kernels = kernels,
    .bound = STEP_LINEAR_OVER_ROOT,
};

corf_optimizer corf_adagrad(double lr)
{
    return optimizer_with_rate(&adagrad_optimizer, lr);
}
