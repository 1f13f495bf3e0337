/* Arithmetic and conversions that give the same bits on the host and on the device. */
#pragma once

#include "common/numeric/float_bits.h"
#include "corf_cuda.h"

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

ANYWHERE bool float_is_finite(float value)
{
    return (bits_of_float(value) & FLOAT_MAGNITUDE) < FLOAT_INFINITY;
}

ANYWHERE bool float_is_nan(float value)
{
    return (bits_of_float(value) & FLOAT_MAGNITUDE) > FLOAT_INFINITY;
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
