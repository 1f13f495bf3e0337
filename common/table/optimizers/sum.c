/* Sum adds what is pushed, whatever the rate. It has no state. */
#include "common/table/optimizers/kernel.h"

KERNEL void step(const step_terms *terms, float *weights, const float *gradient)
{
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++)
        weights[d] = bounded(terms, weights[d] + effective(terms, gradient[d], 0));
}

DEFINE_KERNELS(step);

const optimizer_type sum_optimizer = {
    .name = "Sum",
    .defaults = {.kind = CORF_SUM, .lr = 1, NO_BOUNDS},
    .kernels = kernels,
    .bound = STEP_LINEAR,
};

corf_optimizer corf_sum(void)
{
    return sum_optimizer.defaults;
}
