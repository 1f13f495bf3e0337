/* Moving and summing rows of floats, with the widest vectors that the processor has. Results are
 * the same bits on every processor, whatever the caller's floating-point mode. Any thread may call
 * these. */
#pragma once

#include "common/base/base.h"

/* out[i] = from[places[i]], for rows of `width` floats. Those of `out` begin `stride` apart. */
void rows_gather_strided(float *out, size_t stride, const float *from, const uint32_t *places,
                         size_t count, uint32_t width);

/* sums[places[i]] += from[i], in the order of i. The rows of `from` begin `stride` apart. */
void rows_accumulate_strided(float *sums, const float *from, size_t stride, const uint32_t *places,
                             size_t count, uint32_t width);

/* The same, for rows that have nothing between them. */
static inline void rows_gather(float *out, const float *from, const uint32_t *places, size_t count,
                               uint32_t width)
{
    rows_gather_strided(out, width, from, places, count, width);
}

static inline void rows_accumulate(float *sums, const float *from, const uint32_t *places,
                                   size_t count, uint32_t width)
{
    rows_accumulate_strided(sums, from, width, places, count, width);
}

/* A product of three numbers below this cannot overflow. */
#define LARGE_FLOAT 0x1p33F

/* The index of the first value that is NaN, or as large as LARGE_FLOAT; `count` if there is
 * none. */
size_t floats_find_large(const float *values, size_t count);

/* The index of the first NaN or infinity, or `count` if there is none. */
size_t floats_find_nonfinite(const float *values, size_t count);

/* out = (a - b) / divisor. `out` may be `a` or `b`. */
void floats_difference(float *out, const float *a, const float *b, float divisor, size_t count);

/* out += from */
void floats_add(float *out, const float *from, size_t count);
