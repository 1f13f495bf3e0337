/* FTRL-Proximal (McMahan et al., 2013).
 * State: the sums of squared gradients n [dim], the linear terms z [dim]. */
#include <float.h>

#include "common/table/optimizers/kernel.h"

KERNEL void step(const step_terms *terms, float *weights, const float *gradient)
{
    /* The step divides by the rate, and a schedule may bring that to 0. */
    if (terms->lr < FLT_MIN)
        return;
    float *squares = weights + terms->dim;
    float *linear = squares + terms->dim;
    float l1 = (float)terms->settings->l1;
    float l2 = (float)terms->settings->l2;
    float beta = (float)terms->settings->beta;
    float inverse_lr = 1 / terms->lr;
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++) {
        float g = effective(terms, gradient[d], 0);
        float old_root = sqrtf(squares[d]);
        squares[d] += g * g;
        float root = sqrtf(squares[d]);
        float z = linear[d] + (g - (root - old_root) * inverse_lr * weights[d]);
        linear[d] = z;
        float curvature = (beta + root) * inverse_lr + l2;
        float solved = (copysignf(l1, z) - z) / curvature;
        solved = fabsf(z) > l1 ? solved : 0;
        weights[d] = bounded(terms, curvature > 0 ? solved : weights[d]);
    }
}

DEFINE_KERNELS(step);

const optimizer_type ftrl_optimizer = {
    .name = "FTRL",
    .defaults = {.kind = CORF_FTRL, .lr = 0.1, .initial_accumulator = 0.1, NO_BOUNDS},
    .takes = {.initial_accumulator = 1, .l1 = 1, .l2 = 1, .beta = 1},
    .state_per_value = 2,
    .starts_at_accumulator = true,
    .kernels = kernels,
};

corf_optimizer corf_ftrl(double lr)
{
    return optimizer_with_rate(&ftrl_optimizer, lr);
}
