#include "common/numeric/rows.h"

#include "common/numeric/vector.h"

enum { ROWS_AHEAD = 32, SCAN_BLOCK = 1024 };

typedef struct placed_rows {
    float *out;
    const float *from;
    const uint32_t *places;
    size_t count, width;
    size_t stride; /* of the array that is taken in order */
} placed_rows;

/* A loop over a width that the compiler knows is a few instructions with no branch. */
#define WITH_COMMON_WIDTHS(kernel, rows)                                                           \
    ((rows)->width == 16  ? kernel(*(rows), 16)                                                    \
     : (rows)->width == 8 ? kernel(*(rows), 8)                                                     \
     : (rows)->width == 1 ? kernel(*(rows), 1)                                                     \
                          : kernel(*(rows), (rows)->width))

KERNEL void gather_width(placed_rows rows, size_t width)
{
    for (size_t i = 0; i < rows.count; i++) {
        if (i + ROWS_AHEAD < rows.count) {
            __builtin_prefetch(rows.from + rows.places[i + ROWS_AHEAD] * width);
            __builtin_prefetch(rows.out + (i + ROWS_AHEAD) * rows.stride, 1);
        }
        copy_row(rows.out + i * rows.stride, rows.from + rows.places[i] * width, width);
    }
}

KERNEL void gather(const placed_rows *rows)
{
    WITH_COMMON_WIDTHS(gather_width, rows);
}
COMPILE_FOR_EACH_UNIT(gather_kernels, gather, const placed_rows *);

void rows_gather_strided(float *out, size_t stride, const float *from, const uint32_t *places,
                         size_t count, uint32_t width)
{
    gather_kernels[vector_unit_best()](&(placed_rows){out, from, places, count, width, stride});
}

KERNEL void accumulate_width(placed_rows rows, size_t width)
{
    for (size_t i = 0; i < rows.count; i++) {
        if (i + ROWS_AHEAD < rows.count) {
            __builtin_prefetch(rows.out + rows.places[i + ROWS_AHEAD] * width);
            __builtin_prefetch(rows.from + (i + ROWS_AHEAD) * rows.stride);
        }
        float *sum = rows.out + rows.places[i] * width;
        const float *term = rows.from + i * rows.stride;
        EACH_LANE
        for (size_t d = 0; d < width; d++)
            sum[d] += term[d];
    }
}

KERNEL void accumulate(const placed_rows *rows)
{
    WITH_COMMON_WIDTHS(accumulate_width, rows);
}
COMPILE_FOR_EACH_UNIT(accumulate_kernels, accumulate, const placed_rows *);

void rows_accumulate_strided(float *sums, const float *from, size_t stride, const uint32_t *places,
                             size_t count, uint32_t width)
{
    placed_rows rows = {sums, from, places, count, width, stride};
    RUN_KERNEL(accumulate_kernels, &rows);
}

typedef struct exponent_search {
    const float *values;
    size_t count, found;
    uint32_t exponent;
} exponent_search;

/* The bits of an infinity, and of LARGE_FLOAT. */
enum { EXPONENT_INFINITE = 0xff << 23, EXPONENT_LARGE = (127 + 33) << 23 };

/* Whether all exponents are below `exponent`. It uses integers, which raise no exception. */
KERNEL bool are_below(const float *values, size_t count, uint32_t exponent)
{
    typedef uint32_t __attribute__((may_alias)) float_bits;
    const float_bits *bits = (const float_bits *)values;
    uint32_t carries = 0;
#pragma omp simd reduction(| : carries)
    for (size_t i = 0; i < count; i++)
        carries |= (bits[i] & EXPONENT_INFINITE) + (0x80000000 - exponent);
    return !(carries >> 31);
}

KERNEL void find_exponent(exponent_search *job)
{
    const float *values = job->values;
    size_t at = 0;
    while (at < job->count) {
        size_t end = MIN(at + SCAN_BLOCK, job->count);
        if (!are_below(values + at, end - at, job->exponent))
            break;
        at = end;
    }
    while (at < job->count && are_below(values + at, 1, job->exponent))
        at++;
    job->found = at;
}
COMPILE_FOR_EACH_UNIT(find_exponent_kernels, find_exponent, exponent_search *);

static size_t find_from(const float *values, size_t count, uint32_t exponent)
{
    exponent_search job = {values, count, count, exponent};
    find_exponent_kernels[vector_unit_best()](&job);
    return job.found;
}

size_t floats_find_large(const float *values, size_t count)
{
    return find_from(values, count, EXPONENT_LARGE);
}

size_t floats_find_nonfinite(const float *values, size_t count)
{
    return find_from(values, count, EXPONENT_INFINITE);
}

typedef struct float_operands {
    float *out;
    const float *a, *b;
    float divisor;
    size_t count;
} float_operands;

KERNEL void difference(const float_operands *arguments)
{
    float_operands job = *arguments;
    EACH_LANE
    for (size_t i = 0; i < job.count; i++)
        job.out[i] = (job.a[i] - job.b[i]) / job.divisor;
}
COMPILE_FOR_EACH_UNIT(difference_kernels, difference, const float_operands *);

void floats_difference(float *out, const float *a, const float *b, float divisor, size_t count)
{
    float_operands job = {out, a, b, divisor, count};
    RUN_KERNEL(difference_kernels, &job);
}

KERNEL void add(const float_operands *arguments)
{
    float_operands job = *arguments;
    EACH_LANE
    for (size_t i = 0; i < job.count; i++)
        job.out[i] += job.a[i];
}
COMPILE_FOR_EACH_UNIT(add_kernels, add, const float_operands *);

void floats_add(float *out, const float *from, size_t count)
{
    float_operands job = {.out = out, .a = from, .count = count};
    RUN_KERNEL(add_kernels, &job);
}
