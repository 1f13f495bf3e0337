/* Adam and AdamW, as in torch.optim, but each row has its own count of steps, t.
 * State: the means [dim], the mean squares [dim], 1 - beta1^t, 1 - beta2^t. */
#include "common/table/optimizers/kernel.h"

/* From 1 - beta^t to 1 - beta^(t + 1). Keeping beta^t instead would lose most digits of the
 * difference in the first steps. Rounding stops the rise just short of 1, so it is finished. */
KERNEL float next_correction(float correction, double beta)
{
    float next = (float)(beta * correction + (1 - beta));
    return next == correction ? 1 : next;
}

KERNEL void step(const step_terms *terms, float *weights, const float *gradient)
{
    const corf_optimizer *settings = terms->settings;
    float *means = weights + terms->dim;
    float *squares = means + terms->dim;
    float *corrections = squares + terms->dim;
    corrections[0] = next_correction(corrections[0], settings->beta1);
    corrections[1] = next_correction(corrections[1], settings->beta2);

    float rate = terms->lr / corrections[0];
    float unbias = 1 / sqrtf(corrections[1]);
    float keep = settings->decoupled ? (float)(1 - settings->lr * settings->weight_decay) : 1;
    float mean_share = (float)(1 - settings->beta1);
    float square_share = (float)(1 - settings->beta2);
    float beta2 = (float)settings->beta2;
    EACH_LANE
    for (size_t d = 0; d < terms->dim; d++) {
        float g = effective(terms, gradient[d], weights[d]);
        means[d] += mean_share * (g - means[d]);
        squares[d] = beta2 * squares[d] + square_share * g * g;
        float change = rate * means[d] / (sqrtf(squares[d]) * unbias + terms->eps);
        weights[d] = bounded(terms, weights[d] * keep - change);
    }
}

DEFINE_KERNELS(step);

const optimizer_type adam_optimizer = {
    .name = "Adam",
    .defaults =
        {.kind = CORF_ADAM, .lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8, NO_BOUNDS},
    .takes = {.weight_decay = 1, .eps = 1, .beta1 = 1, .beta2 = 1, .decoupled = true},
    .state_per_value = 2,
    .state_per_row = 2,
    .kernels = kernels,
};

corf_optimizer corf_adam(double lr)
{
    return optimizer_with_rate(&adam_optimizer, lr);
}
