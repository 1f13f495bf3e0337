/* Row-wise Adagrad. State: one sum, of the row's mean squared gradients. */
#include "common/table/optimizers/kernel.h"

KERNEL void step(const step_terms *terms, float *weights, const float *gradient)
{
    float *squares = weights + terms->dim;
    *squares += mean_square(terms, gradient);
    float rate = terms->lr / (sqrtf(*squares) + terms->eps);
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++)
        weights[d] = bounded(terms, weights[d] - rate * effective(terms, gradient[d], 0));
}

DEFINE_KERNELS(step);

const optimizer_type rowwise_adagrad_optimizer = {
    .name = "RowwiseAdagrad",
    .aliases = "rowwise-adagrad rowwise_adagrad",
    .defaults = {.kind = CORF_ROWWISE_ADAGRAD, .lr = 1e-2, .eps = 1e-10, NO_BOUNDS},
    .takes = {.initial_accumulator = 1, .eps = 1},
    .state_per_row = 1,
    .starts_at_accumulator = true,
    .is_row_wise = true,
    .kernels = kernels,
    .bound = STEP_LINEAR_OVER_ROOT,
};

corf_optimizer corf_rowwise_adagrad(double lr)
{
    return optimizer_with_rate(&rowwise_adagrad_optimizer, lr);
}
