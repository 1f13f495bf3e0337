/* What the loops over a row's float16 values share. They take a row in runs of up to LANES values.
 * AVX-512 has instructions for a run, and any other unit has a plain loop with the same result. */
#pragma once

#include "common/numeric/float_bits.h"
#include "common/numeric/vector.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef uint16_t __attribute__((may_alias, aligned(1))) stored_half;

/* This is EACH_LANE for a loop with 16-bit numbers. Left alone, the compiler would fill a vector
 * with them, and so take more at a time than a run has. */
#define EACH_HALF _Pragma("omp simd simdlen(16)")

/* This is COMPILE_FOR_EACH_UNIT() for a kernel that takes its vector unit as a second argument. */
#define SPECIALISE_FOR_EACH_UNIT(name, kernel, argument_type)                                      \
    static void name##_portable(argument_type argument)                                            \
    {                                                                                              \
        kernel(argument, VECTOR_PORTABLE);                                                         \
    }                                                                                              \
    FOR_AVX2 static void name##_avx2(argument_type argument)                                       \
    {                                                                                              \
        kernel(argument, VECTOR_AVX2);                                                             \
    }                                                                                              \
    __attribute__((flatten)) FOR_AVX512 static void name##_avx512(argument_type argument)          \
    {                                                                                              \
        kernel(argument, VECTOR_AVX512);                                                           \
    }                                                                                              \
    static void (*const name[VECTOR_UNITS])(argument_type) = {name##_portable, name##_avx2,        \
                                                              name##_avx512}

/* Calls run(..., first, count) for runs that cover `dim` values. None crosses a multiple of LANES,
 * and all but the last have a length that the compiler knows. */
#define IN_RUNS(dim, run, ...)                                                                     \
    do {                                                                                           \
        size_t first_ = 0;                                                                         \
        for (; first_ + LANES <= (dim); first_ += LANES)                                           \
            run(__VA_ARGS__, first_, LANES);                                                       \
        if ((dim) % LANES >= LANES / 2) {                                                          \
            run(__VA_ARGS__, first_, LANES / 2);                                                   \
            first_ += LANES / 2;                                                                   \
        }                                                                                          \
        if (first_ < (dim))                                                                        \
            run(__VA_ARGS__, first_, (dim) % (LANES / 2));                                         \
    } while (0)

#ifdef __x86_64__
KERNEL __mmask16 run_mask(size_t count)
{
    return (__mmask16)((1U << count) - 1);
}

FOR_AVX512 static inline void widen_run_avx512(float *values, const void *halves, size_t count)
{
    __m256i loaded = _mm256_maskz_loadu_epi16(run_mask(count), halves);
    _mm512_mask_storeu_ps(values, run_mask(count), _mm512_cvtph_ps(loaded));
}
#endif

KERNEL void widen_run(vector_unit unit, float *values, const stored_half *halves, size_t first,
                      size_t count)
{
#ifdef __x86_64__
    if (unit == VECTOR_AVX512) {
        widen_run_avx512(values + first, halves + first, count);
        return;
    }
#endif
    (void)unit;
    EACH_HALF
    for (size_t i = 0; i < count; i++)
        values[first + i] = float_of_float16(halves[first + i]);
}

KERNEL void float16_widen(vector_unit unit, float *values, const void *halves, size_t dim)
{
    IN_RUNS(dim, widen_run, unit, values, halves);
}
