/* PaddlePaddle's sparse Adagrad: one sum a row, which a gradient joins only after its step. */
#include "kvstore/optimizers/optimizer.h"

KERNEL void step(const terms *terms, const corf_optimizer *settings, float *weights,
                 const float *gradient)
{
    float initial = (float)settings->initial_accumulator;
    float *squares = weights + terms->dim;
    float rate = terms->lr * sqrtf(initial / (initial + *squares));
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++)
        weights[d] = bounded(terms, weights[d] - rate * effective(terms, gradient[d], 0));
    *squares += mean_square(terms, gradient);
}

DEFINE_UPDATE(update_paddle_adagrad, step)
