#include "network.h"

#include <string.h>

/* Several running sums, because a compiler may not reorder one sum to vectorise it. */
static float dot(const float a[INPUTS], const float b[INPUTS])
{
    float sums[EMBEDDING] = {0};
    for (int i = 0; i < INPUTS; i += EMBEDDING)
        for (int lane = 0; lane < EMBEDDING; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    float sum = 0;
    for (int lane = 0; lane < EMBEDDING; lane++)
        sum += sums[lane];
    return sum;
}

static void add_scaled(float *restrict to, const float *restrict from, float scale)
{
    for (int i = 0; i < INPUTS; i++)
        to[i] += scale * from[i];
}

float network_forward(const struct network *weights, struct activations *sample)
{
    float output = 0;
    for (int unit = 0; unit < UNITS; unit++) {
        float sum = dot(weights->hidden[unit], sample->inputs);
        sample->units[unit] = sum > 0 ? sum : 0;
        output += weights->output[unit] * sample->units[unit];
    }
    return output;
}

void network_backward(const struct network *weights, const struct activations *sample, float slope,
                      struct network *gradients, float input_slopes[INPUTS])
{
    memset(input_slopes, 0, INPUTS * sizeof *input_slopes);
    for (int unit = 0; unit < UNITS; unit++) {
        if (sample->units[unit] == 0)
            continue;
        float unit_slope = slope * weights->output[unit];
        gradients->output[unit] += slope * sample->units[unit];
        add_scaled(gradients->hidden[unit], sample->inputs, unit_slope);
        add_scaled(input_slopes, weights->hidden[unit], unit_slope);
    }
}
