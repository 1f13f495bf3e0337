/* Arithmetic and conversions that give the same bits on the host and on the device. */
#ifndef CORF_COMMUNICATOR_CUDA_NUMBERS_H
#define CORF_COMMUNICATOR_CUDA_NUMBERS_H

#include <string.h>

#include "communicator/cuda/corf_cuda.h"

#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline
#endif

/* nvcc never fuses these intrinsics into a multiply-add, whatever its flags. */
ANYWHERE float rounded_sum(float a, float b)
{
#ifdef __CUDA_ARCH__
    return __fadd_rn(a, b);
#else
    return a + b;
#endif
}

ANYWHERE float rounded_product(float a, float b)
{
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    return a * b;
#endif
}

ANYWHERE uint32_t bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

ANYWHERE float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

enum { FLOAT_INFINITY = 0x7f800000, FLOAT_MAGNITUDE = 0x7fffffff };

ANYWHERE bool float_is_finite(float value)
{
    return (bits_of_float(value) & FLOAT_MAGNITUDE) < FLOAT_INFINITY;
}

ANYWHERE bool float_is_nan(float value)
{
    return (bits_of_float(value) & FLOAT_MAGNITUDE) > FLOAT_INFINITY;
}

/* bits / 2^by, to the nearest, ties to even. */
ANYWHERE uint32_t shift_rounding(uint32_t bits, uint32_t by)
{
    return (bits + (1U << (by - 1)) - 1 + ((bits >> by) & 1)) >> by;
}

ANYWHERE uint16_t bfloat16_of_float(float value)
{
    uint32_t bits = bits_of_float(value);
    return (uint16_t)(float_is_nan(value) ? (bits >> 16) | 0x40 : shift_rounding(bits, 16));
}

ANYWHERE float float_of_bfloat16(uint16_t bits)
{
    return float_of_bits((uint32_t)bits << 16);
}

enum { FLOAT16_INFINITY = 0x7c00, FLOAT16_NAN = 0x7e00, FLOAT16_BIAS_GAP = 127 - 15 };

ANYWHERE uint32_t float16_of_magnitude(uint32_t bits)
{
    uint32_t exponent = bits >> 23;
    if (bits > FLOAT_INFINITY)
        return FLOAT16_NAN;
    if (exponent > 127 + 15)
        return FLOAT16_INFINITY;
    if (exponent > FLOAT16_BIAS_GAP) /* a carry raises the exponent, up to infinity's */
        return shift_rounding(bits - ((uint32_t)FLOAT16_BIAS_GAP << 23), 13);
    if (exponent < 127 - 25)
        return 0;
    return shift_rounding((bits & 0x7fffff) | 0x800000, 126 - exponent);
}

ANYWHERE uint16_t float16_of_float(float value)
{
    uint32_t bits = bits_of_float(value);
    return (uint16_t)(((bits >> 16) & 0x8000) | float16_of_magnitude(bits & FLOAT_MAGNITUDE));
}

ANYWHERE float float_of_float16(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t magnitude = bits & 0x7fff;
    if (magnitude >= FLOAT16_INFINITY)
        return float_of_bits(sign | FLOAT_INFINITY | magnitude << 13);
    if (magnitude >= 0x400)
        return float_of_bits(sign | ((magnitude << 13) + ((uint32_t)FLOAT16_BIAS_GAP << 23)));
    return float_of_bits(sign | bits_of_float(rounded_product((float)magnitude, 1.0F / (1 << 24))));
}

ANYWHERE size_t type_size(corf_type type)
{
    return type == CORF_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
}

ANYWHERE float load_value(const void *array, corf_type type, size_t at)
{
    if (type == CORF_FLOAT32)
        return ((const float *)array)[at];
    uint16_t bits = ((const uint16_t *)array)[at];
    return type == CORF_FLOAT16 ? float_of_float16(bits) : float_of_bfloat16(bits);
}

ANYWHERE void store_value(void *array, corf_type type, size_t at, float value)
{
    if (type == CORF_FLOAT32)
        ((float *)array)[at] = value;
    else
        ((uint16_t *)array)[at] =
            type == CORF_FLOAT16 ? float16_of_float(value) : bfloat16_of_float(value);
}

#endif
