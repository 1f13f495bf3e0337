/* One float as its bits, and to and from 16 bits, with the same result on a processor and on a GPU.
 * Rounding is to the nearest, ties to even, which must also be the thread's floating-point mode. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Inlined always, so that a loop of these is compiled for its caller's vector unit. */
#ifdef __CUDACC__
#define ANYWHERE static inline __host__ __device__
#else
#define ANYWHERE static inline __attribute__((always_inline))
#endif

/* These are bit patterns of a float32. */
enum {
    FLOAT_MAGNITUDE = 0x7fffffff,
    FLOAT_INFINITY = 0x7f800000,
    BFLOAT16_OVERFLOW = 0x7f7f8000,
    FLOAT16_OVERFLOW = 0x477ff000, /* 65520 */
    FLOAT16_LEAST_NORMAL = (127 - 14) << 23,
    FLOAT16_BIAS_GAP = (127 - 15) << 23,
};

/* The last place of 0.5 is worth as much as float16's least subnormal number. So adding 0.5 to a
 * tiny value rounds it, and leaves the float16 in the low bits. */
#define SUBNORMAL_SHIFTER 0.5F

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

/* Selects without a branch. With `?:`, the compiler would not dare to compute both sides, and so
 * not use vectors. */
ANYWHERE uint32_t select_bits(bool first, uint32_t a, uint32_t b)
{
    return b ^ ((a ^ b) & -(uint32_t)first);
}

/* Shifts right and rounds to even. A carry raises the exponent, as it should. */
ANYWHERE uint32_t shift_rounding(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

ANYWHERE uint16_t bfloat16_of_float(float value)
{
    uint32_t bits = bits_of_float(value);
    bool is_nan = (int32_t)(bits & FLOAT_MAGNITUDE) > FLOAT_INFINITY;
    return (uint16_t)select_bits(is_nan, bits >> 16 | 0x40, shift_rounding(bits, 16));
}

ANYWHERE float float_of_bfloat16(uint16_t half)
{
    return float_of_bits((uint32_t)half << 16);
}

ANYWHERE uint16_t float16_of_float(float value)
{
    uint32_t bits = bits_of_float(value);
    int32_t size = (int32_t)(bits & FLOAT_MAGNITUDE);
    uint32_t subnormal =
        bits_of_float(float_of_bits(size) + SUBNORMAL_SHIFTER) - bits_of_float(SUBNORMAL_SHIFTER);
    uint32_t normal = shift_rounding((uint32_t)size - FLOAT16_BIAS_GAP, 13);
    uint32_t half = select_bits(size < FLOAT16_LEAST_NORMAL, subnormal, normal);
    half = select_bits(size < FLOAT16_OVERFLOW, half,
                       select_bits(size > FLOAT_INFINITY, 0x7e00, 0x7c00));
    return (uint16_t)((bits >> 16 & 0x8000) | half);
}

ANYWHERE float float_of_float16(uint16_t half)
{
    int32_t size = (int32_t)(half & 0x7fff);
    uint32_t subnormal =
        bits_of_float(float_of_bits(bits_of_float(SUBNORMAL_SHIFTER) + size) - SUBNORMAL_SHIFTER);
    uint32_t bits = select_bits(size < 0x400, subnormal, (size << 13) + FLOAT16_BIAS_GAP);
    return float_of_bits((uint32_t)(half & 0x8000) << 16 | bits |
                         select_bits(size < 0x7c00, 0, FLOAT_INFINITY));
}
