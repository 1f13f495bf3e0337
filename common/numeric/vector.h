/* Function multiversioning: one loop is compiled for each kind of vector unit, and the best is
 * chosen at run time. Also the floating-point mode in which all of them give the same bits. */
#pragma once

#include "common/base/base.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <fenv.h>
#endif

typedef enum vector_unit { VECTOR_PORTABLE, VECTOR_AVX2, VECTOR_AVX512, VECTOR_UNITS } vector_unit;

/* The widest that the processor has, within vector_unit_limit(). */
vector_unit vector_unit_best(void);

/* Restricts the whole process to narrower units, for tests and benchmarks. */
void vector_unit_limit(vector_unit widest);

/* A function that is compiled anew as part of each caller. */
#define KERNEL static inline __attribute__((always_inline))

/* Goes before a loop whose iterations are independent. */
#define EACH_LANE _Pragma("omp simd")

#ifdef __x86_64__
#define FOR_AVX2 __attribute__((target("avx2")))
#define FOR_AVX512 __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw")))
#else
#define FOR_AVX2
#define FOR_AVX512
#endif

/* Defines `name`, an array by vector_unit of functions that call `kernel` with their argument. */
#define COMPILE_FOR_EACH_UNIT(name, kernel, argument_type)                                         \
    static void name##_portable(argument_type argument)                                            \
    {                                                                                              \
        kernel(argument);                                                                          \
    }                                                                                              \
    FOR_AVX2 static void name##_avx2(argument_type argument)                                       \
    {                                                                                              \
        kernel(argument);                                                                          \
    }                                                                                              \
    FOR_AVX512 static void name##_avx512(argument_type argument)                                   \
    {                                                                                              \
        kernel(argument);                                                                          \
    }                                                                                              \
    static void (*const name[VECTOR_UNITS])(argument_type) = {name##_portable, name##_avx2,        \
                                                              name##_avx512}

/* float_mode_enter() makes this thread round to nearest and keep subnormal numbers, and
 * float_mode_leave() puts back what it found. Compilers move arithmetic across both, so do the
 * arithmetic between them in a function that is not inlined. */
#ifdef __x86_64__
typedef unsigned float_mode;

enum { MXCSR_DEFAULT = 0x1f80, MXCSR_FLAGS = 0x3f };

static inline float_mode float_mode_enter(void)
{
    float_mode saved = _mm_getcsr();
    if ((saved & ~MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr(MXCSR_DEFAULT);
    return saved;
}

static inline void float_mode_leave(float_mode saved)
{
    if ((saved & ~MXCSR_FLAGS) != MXCSR_DEFAULT)
        _mm_setcsr(saved);
}
#else
typedef fenv_t float_mode;

static inline float_mode float_mode_enter(void)
{
    float_mode saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

static inline void float_mode_leave(float_mode saved)
{
    fesetenv(&saved);
}
#endif

#define NOT_INLINED __attribute__((noinline))

/* Runs the best of the functions that COMPILE_FOR_EACH_UNIT() defined, in the default mode. */
#define RUN_KERNEL(name, argument)                                                                 \
    do {                                                                                           \
        float_mode saved_mode = float_mode_enter();                                                \
        (name)[vector_unit_best()](argument);                                                      \
        float_mode_leave(saved_mode);                                                              \
    } while (0)

/* LANES is how many floats the widest vector holds. */
enum { CACHE_LINE = 64, LANES = 16 };

/* Prefetches into the second-level cache, which can have more misses outstanding than the first. */
KERNEL void prefetch_line(const void *address)
{
    __builtin_prefetch(address, 0, 2);
    __asm__ volatile(""); /* or GCC drops the calls of a function that does nothing else */
}

/* Prefetches the start of a row. The processor follows a longer one by itself. */
KERNEL void prefetch_row(const void *row, size_t bytes)
{
    const char *at = row;
    size_t wanted = MIN(bytes, (size_t)8 * CACHE_LINE);
    for (size_t offset = 0; offset < wanted; offset += CACHE_LINE)
        prefetch_line(at + offset);
    prefetch_line(at + wanted - 1);
}

/* Calling memcpy() costs more than moving a short row. */
KERNEL void copy_row(float *restrict to, const float *restrict from, size_t width)
{
    size_t at = 0;
    if (width > (size_t)16 * LANES) {
        __builtin_memcpy(to, from, width * sizeof *to);
        return;
    }
    for (; at + LANES <= width; at += LANES) {
        __builtin_memcpy(to + at, from + at, LANES * sizeof *to);
        __asm__(""); /* or the compiler turns the loop back into that call */
    }
#pragma GCC unroll 4
    for (size_t floats = LANES / 2; floats > 0; floats /= 2)
        if (width & floats) {
            __builtin_memcpy(to + at, from + at, floats * sizeof *to);
            at += floats;
        }
}
