#include "kvstore/update/initializer.h"

#include <math.h>
#include <string.h>

#include "common/base/hash.h"
#include "common/numeric/vector.h"

typedef struct row_fill {
    const corf_init *init;
    uint64_t stream;
    float *values;
    size_t dim;
} row_fill;

/* This is SplitMix64, which can give its numbers in any order. */
KERNEL uint64_t draw(uint64_t stream, size_t place)
{
    return hash_key(stream + (place + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

/* Gives one of 2^24 evenly spaced numbers from 0 up to 1. */
KERNEL float fraction(uint64_t bits)
{
    return (float)(int32_t)(bits & 0xffffff) * 0x1p-24F;
}

KERNEL void fill_constant(const row_fill *fill)
{
    float value = (float)fill->init->a;
    float *values = fill->values;
    EACH_LANE
    for (size_t d = 0; d < fill->dim; d++)
        values[d] = value;
}
COMPILE_FOR_EACH_UNIT(constant_kernels, fill_constant, const row_fill *);

KERNEL void fill_uniform(const row_fill *argument)
{
    row_fill fill = *argument;
    float low = (float)fill.init->a;
    float high = (float)fill.init->b;
    EACH_LANE
    for (size_t d = 0; d < fill.dim; d++) {
        float value = low + (high - low) * fraction(draw(fill.stream, d) >> 40);
        fill.values[d] = value < high ? value : low; /* rounding can reach the excluded end */
    }
}
COMPILE_FOR_EACH_UNIT(uniform_kernels, fill_uniform, const row_fill *);

/* x must be normal and positive. This splits off a power of two and sums the series of 2 atanh. */
KERNEL float log_of(float x)
{
    const int32_t root_of_half = 0x3f3504f3;
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    int32_t twos = (bits - root_of_half) >> 23;
    bits -= twos * (1 << 23);
    memcpy(&x, &bits, sizeof x);
    float s = (x - 1) / (x + 1);
    float q = s * s;
    float series = 1 + q * (1.0F / 3 + q * (1.0F / 5 + q * (1.0F / 7 + q * (1.0F / 9))));
    return (float)twos * (float)M_LN2 + 2 * s * series;
}

/* x must be within pi / 2 of 0. */
KERNEL float sin_of(float x)
{
    float q = x * x;
    float tail = -1.0F / 5040 + q * (1.0F / 362880 + q * (-1.0F / 39916800));
    return x * (1 + q * (-1.0F / 6 + q * (1.0F / 120 + q * tail)));
}

/* This is Box and Muller's method. The sine takes all its values over half a turn. */
KERNEL void fill_normal(const row_fill *argument)
{
    row_fill fill = *argument;
    float mean = (float)fill.init->a;
    float deviation = (float)fill.init->b;
    EACH_LANE
    for (size_t d = 0; d < fill.dim; d++) {
        uint64_t bits = draw(fill.stream, d);
        float chance = ((float)(int32_t)(bits >> 33) + 0.5F) * 0x1p-31F;
        float angle = (fraction(bits) - 0.5F) * (float)M_PI;
        fill.values[d] = mean + deviation * (sqrtf(-2 * log_of(chance)) * sin_of(angle));
    }
}
COMPILE_FOR_EACH_UNIT(normal_kernels, fill_normal, const row_fill *);

static void (*const *const kinds[])(const row_fill *) = {
    [CORF_ZEROS] = constant_kernels,  [CORF_CONSTANT] = constant_kernels,
    [CORF_UNIFORM] = uniform_kernels, [CORF_NORMAL] = normal_kernels,
    [CORF_VALUES] = constant_kernels, /* zeros, until the array is assigned */
};

void initializer_fill(const corf_init *init, uint64_t seed, uint64_t key, float *values, size_t dim)
{
    row_fill fill = {init, hash_key(hash_key(key) ^ hash_key(~seed)), values, dim};
    RUN_KERNEL(kinds[init->kind], &fill);
}
