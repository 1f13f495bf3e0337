/* What the loops over a row's float16 values share. */
#pragma once

#include "common/numeric/float_bits.h"
#include "common/numeric/vector.h"

typedef uint16_t __attribute__((may_alias, aligned(1))) stored_half;

/* This is EACH_LANE for a loop with 16-bit numbers. Left alone, the compiler would fill a vector
 * with them, and so take more at a time than most rows have. */
#define EACH_HALF _Pragma("omp simd simdlen(16)")

/* Calls run(..., first, count) for runs that cover `dim` values. All but the last have a length
 * that the compiler knows, and need no loop. */
#define IN_RUNS(dim, run, ...)                                                                     \
    do {                                                                                           \
        size_t first_ = 0;                                                                         \
        for (; first_ + LANES <= (dim); first_ += LANES)                                           \
            run(__VA_ARGS__, first_, LANES);                                                       \
        if ((dim)&LANES / 2) {                                                                     \
            run(__VA_ARGS__, first_, LANES / 2);                                                   \
            first_ += LANES / 2;                                                                   \
        }                                                                                          \
        run(__VA_ARGS__, first_, (dim) % (LANES / 2));                                             \
    } while (0)

KERNEL void float16_widen_run(float *values, const stored_half *halves, size_t first, size_t count)
{
    EACH_HALF
    for (size_t i = 0; i < count; i++)
        values[first + i] = float_of_float16(halves[first + i]);
}

KERNEL void float16_widen(float *values, const void *halves, size_t dim)
{
    IN_RUNS(dim, float16_widen_run, values, halves);
}
