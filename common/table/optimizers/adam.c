/* Adam and AdamW, as in torch.optim. Each row has its own count of steps, t. */
#include "kvstore/optimizers/optimizer.h"

/* From 1 - beta^t to 1 - beta^(t + 1). Keeping beta^t instead would lose most digits of the
 * difference in the first steps. Rounding stops the rise just short of 1, so it is finished. */
KERNEL float next_correction(float correction, double beta)
{
    float next = (float)(beta * correction + (1 - beta));
    return next == correction ? 1 : next;
}

KERNEL void step(const terms *terms, const corf_optimizer *settings, float *weights,
                 const float *gradient)
{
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

DEFINE_UPDATE(update_adam, step)
