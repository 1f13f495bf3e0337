/* PaddlePaddle's sparse Adagrad. State: one sum of the row's mean squared gradients, which a
 * gradient joins only after its step. */
#include <float.h>

#include "common/table/optimizers/kernel.h"

KERNEL void step(const step_terms *terms, float *weights, const float *gradient)
{
    float initial = (float)terms->settings->initial_accumulator;
    float *squares = weights + terms->dim;
    float rate = terms->lr * sqrtf(initial / (initial + *squares));
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++)
        weights[d] = bounded(terms, weights[d] - rate * effective(terms, gradient[d], 0));
    *squares += mean_square(terms, gradient);
}

DEFINE_KERNELS(step);

/* Otherwise the first step would divide 0 by 0. */
static corf_status check(const corf_optimizer *settings)
{
    if (settings->initial_accumulator >= FLT_MIN)
        return CORF_OK;
    return fail(CORF_INVALID,
                "optimizer.initial_accumulator is %g; PaddleAdagrad needs at least %g",
                settings->initial_accumulator, FLT_MIN);
}

const optimizer_type paddle_adagrad_optimizer = {
    .name = "PaddleAdagrad",
    .aliases = "paddle-adagrad paddle_adagrad",
    .defaults = {.kind = CORF_PADDLE_ADAGRAD,
                 .lr = 0.05,
                 .initial_accumulator = 3,
                 .min_weight = -10,
                 .max_weight = 10},
    .takes = {.initial_accumulator = 1},
    .check = check,
    .state_per_row = 1,
    .is_row_wise = true,
    .kernels = kernels,
};

corf_optimizer corf_paddle_adagrad(double lr)
{
    return optimizer_with_rate(&paddle_adagrad_optimizer, lr);
}
