/* FTRL-Proximal (McMahan et al., 2013). */
#include <float.h>

#include "kvstore/optimizers/optimizer.h"

KERNEL void step(const terms *terms, const corf_optimizer *settings, float *weights,
                 const float *gradient)
{
    /* The rule divides by the rate, and a schedule may bring that to 0. */
    if (terms->lr < FLT_MIN)
        return;
    float *squares = weights + terms->dim;
    float *linear = squares + terms->dim;
    float l1 = (float)settings->l1;
    float l2 = (float)settings->l2;
    float beta = (float)settings->beta;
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

DEFINE_UPDATE(update_ftrl, step)
