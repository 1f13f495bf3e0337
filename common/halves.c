#include "common/halves.h"

#include <string.h>

#include "common/vector.h"

enum { BLOCK = 1024 };

/* As the bits of a float. */
enum {
    MAGNITUDE = 0x7fffffff,
    INFINITE = 0x7f800000,
    BFLOAT16_OVERFLOW = 0x7f7f8000,
    FLOAT16_OVERFLOW = 0x477ff000, /* 65520 */
    FLOAT16_LEAST_NORMAL = (127 - 14) << 23,
    FLOAT16_BIAS_GAP = (127 - 15) << 23,
};

/* Beside one half, a float's last place is worth as much as float16's least subnormal number. */
#define SUBNORMAL_SHIFTER 0.5F

KERNEL uint32_t bits_of(float value)
{
    union {
        float value;
        uint32_t bits;
    } both = {.value = value};
    return both.bits;
}

KERNEL float float_of(uint32_t bits)
{
    union {
        uint32_t bits;
        float value;
    } both = {.bits = bits};
    return both.value;
}

/* With `?:`, the compiler would not dare to compute both sides, and so not use vectors. */
KERNEL uint32_t either(bool first, uint32_t a, uint32_t b)
{
    return b ^ ((a ^ b) & -(uint32_t)first);
}

/* A carry raises the exponent, as it should. */
KERNEL uint32_t shift_rounding(uint32_t bits, unsigned by)
{
    return (bits + (1U << (by - 1)) - 1 + (bits >> by & 1)) >> by;
}

KERNEL uint16_t to_bfloat16(uint32_t bits)
{
    bool is_nan = (int32_t)(bits & MAGNITUDE) > INFINITE;
    return (uint16_t)either(is_nan, bits >> 16 | 0x40, shift_rounding(bits, 16));
}

KERNEL uint16_t to_float16(uint32_t bits)
{
    int32_t size = (int32_t)(bits & MAGNITUDE);
    uint32_t subnormal = bits_of(float_of(size) + SUBNORMAL_SHIFTER) - bits_of(SUBNORMAL_SHIFTER);
    uint32_t normal = shift_rounding((uint32_t)size - FLOAT16_BIAS_GAP, 13);
    uint32_t half = either(size < FLOAT16_LEAST_NORMAL, subnormal, normal);
    half = either(size < FLOAT16_OVERFLOW, half, either(size > INFINITE, 0x7e00, 0x7c00));
    return (uint16_t)((bits >> 16 & 0x8000) | half);
}

KERNEL float from_float16(uint32_t half)
{
    int32_t size = (int32_t)(half & 0x7fff);
    uint32_t subnormal = bits_of(float_of(bits_of(SUBNORMAL_SHIFTER) + size) - SUBNORMAL_SHIFTER);
    uint32_t bits = either(size < 0x400, subnormal, (size << 13) + FLOAT16_BIAS_GAP);
    return float_of((half & 0x8000) << 16 | bits | either(size < 0x7c00, 0, INFINITE));
}

typedef struct conversion {
    void *to;
    const void *from;
    size_t count;
    corf_type type;
} conversion;

/* A block goes by way of the stack, so that no loop reads what it writes. */
KERNEL void pack(const conversion *given)
{
    conversion job = *given;
    uint16_t halves[BLOCK];
    for (size_t done = 0; done < job.count; done += BLOCK) {
        const float *from = (const float *)job.from + done;
        size_t count = MIN(job.count - done, (size_t)BLOCK);
        if (job.type == CORF_BFLOAT16) {
            EACH_LANE
            for (size_t i = 0; i < count; i++)
                halves[i] = to_bfloat16(bits_of(from[i]));
        } else {
            EACH_LANE
            for (size_t i = 0; i < count; i++)
                halves[i] = to_float16(bits_of(from[i]));
        }
        memcpy((uint16_t *)job.to + done, halves, count * sizeof *halves);
    }
}
COMPILE_FOR_EACH_UNIT(pack_kernels, pack, const conversion *);

void halves_pack(float *values, size_t count, corf_type type)
{
    conversion job = {values, values, count, type};
    if (type != CORF_FLOAT32)
        RUN_KERNEL(pack_kernels, &job);
}

KERNEL void unpack(const conversion *job)
{
    float *to = job->to;
    const uint16_t *from = job->from;
    size_t count = job->count;
    if (job->type == CORF_BFLOAT16) {
        EACH_LANE
        for (size_t i = 0; i < count; i++)
            to[i] = float_of((uint32_t)from[i] << 16);
    } else {
        EACH_LANE
        for (size_t i = 0; i < count; i++)
            to[i] = from_float16(from[i]);
    }
}
COMPILE_FOR_EACH_UNIT(unpack_kernels, unpack, const conversion *);

void halves_unpack(float *to, const void *from, size_t count, corf_type type)
{
    conversion job = {to, from, count, type};
    if (type != CORF_FLOAT32)
        RUN_KERNEL(unpack_kernels, &job);
    else if (count > 0)
        memcpy(to, from, count * sizeof *to);
}

typedef struct search {
    const float *values;
    size_t count, found;
    int32_t limit;
} search;

KERNEL bool overflows(float value, int32_t limit)
{
    int32_t size = (int32_t)(bits_of(value) & MAGNITUDE);
    return (size >= limit) & (size < INFINITE);
}

KERNEL void find_overflow(search *given)
{
    search job = *given;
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
    given->found = at;
}
COMPILE_FOR_EACH_UNIT(find_overflow_kernels, find_overflow, search *);

size_t halves_find_overflow(const float *values, size_t count, corf_type type)
{
    search job = {values, count, count,
                  type == CORF_BFLOAT16 ? BFLOAT16_OVERFLOW : FLOAT16_OVERFLOW};
    if (type != CORF_FLOAT32)
        find_overflow_kernels[vector_unit_best()](&job);
    return job.found;
}
