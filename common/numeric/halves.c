#include "common/numeric/halves.h"

#include <string.h>

#include "common/numeric/float_bits.h"
#include "common/numeric/vector.h"

enum { BLOCK = 1024 };

typedef struct half_conversion {
    void *to;
    const void *from;
    size_t count;
    corf_type type;
} half_conversion;

/* A block goes by way of the stack, so that no loop reads what it writes. */
KERNEL void pack(const half_conversion *arguments)
{
    half_conversion job = *arguments;
    uint16_t halves[BLOCK];
    for (size_t done = 0; done < job.count; done += BLOCK) {
        const float *from = (const float *)job.from + done;
        size_t count = MIN(job.count - done, (size_t)BLOCK);
        if (job.type == CORF_BFLOAT16) {
            EACH_LANE
            for (size_t i = 0; i < count; i++)
                halves[i] = bfloat16_of_float(from[i]);
        } else {
            EACH_LANE
            for (size_t i = 0; i < count; i++)
                halves[i] = float16_of_float(from[i]);
        }
        memcpy((uint16_t *)job.to + done, halves, count * sizeof *halves);
    }
}
COMPILE_FOR_EACH_UNIT(pack_kernels, pack, const half_conversion *);

void halves_pack(float *values, size_t count, corf_type type)
{
    half_conversion job = {values, values, count, type};
    if (type != CORF_FLOAT32)
        RUN_KERNEL(pack_kernels, &job);
}

KERNEL void unpack(const half_conversion *job)
{
    float *to = job->to;
    const uint16_t *from = job->from;
    size_t count = job->count;
    if (job->type == CORF_BFLOAT16) {
        EACH_LANE
        for (size_t i = 0; i < count; i++)
            to[i] = float_of_bfloat16(from[i]);
    } else {
        EACH_LANE
        for (size_t i = 0; i < count; i++)
            to[i] = float_of_float16(from[i]);
    }
}
COMPILE_FOR_EACH_UNIT(unpack_kernels, unpack, const half_conversion *);

void halves_unpack(float *to, const void *from, size_t count, corf_type type)
{
    half_conversion job = {to, from, count, type};
    if (type != CORF_FLOAT32)
        RUN_KERNEL(unpack_kernels, &job);
    else if (count > 0)
        memcpy(to, from, count * sizeof *to);
}

KERNEL void round_to_float16(const half_conversion *job)
{
    float *values = job->to;
    size_t count = job->count;
    EACH_LANE
    for (size_t i = 0; i < count; i++)
        values[i] = float_of_float16(float16_of_float(values[i]));
}
COMPILE_FOR_EACH_UNIT(round_kernels, round_to_float16, const half_conversion *);

void halves_round_to_float16(float *values, size_t count)
{
    half_conversion job = {values, values, count, CORF_FLOAT16};
    RUN_KERNEL(round_kernels, &job);
}

float halves_float16_ceiling(float bound)
{
    float nearest = bound;
    halves_round_to_float16(&nearest, 1);
    if (nearest >= bound)
        return nearest;
    uint16_t half = float16_of_float(nearest);
    return float_of_float16((uint16_t)(bound > 0 ? half + 1 : half - 1));
}

typedef struct overflow_search {
    const float *values;
    size_t count, found;
    int32_t limit;
} overflow_search;

KERNEL bool overflows(float value, int32_t limit)
{
    int32_t size = (int32_t)(bits_of_float(value) & FLOAT_MAGNITUDE);
    return (size >= limit) & (size < FLOAT_INFINITY);
}

KERNEL void find_overflow(overflow_search *arguments)
{
    overflow_search job = *arguments;
    size_t at = 0;
    while (at < job.count) {
        size_t end = MIN(at + BLOCK, job.count);
        uint32_t any = 0;
#pragma omp simd reduction(| : any)
        for (size_t i = at; i < end; i++)
            any |= overflows(job.values[i], job.limit);
        if (any != 0)
            break;
        at = end;
    }
    while (at < job.count && !overflows(job.values[at], job.limit))
        at++;
    arguments->found = at;
}
COMPILE_FOR_EACH_UNIT(find_overflow_kernels, find_overflow, overflow_search *);

size_t halves_find_overflow(const float *values, size_t count, corf_type type)
{
    overflow_search job = {values, count, count,
                           type == CORF_BFLOAT16 ? BFLOAT16_OVERFLOW : FLOAT16_OVERFLOW};
    if (type != CORF_FLOAT32)
        find_overflow_kernels[vector_unit_best()](&job);
    return job.found;
}
