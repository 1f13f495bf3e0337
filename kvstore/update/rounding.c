#include "kvstore/update/rounding.h"

#include <xxhash.h>

#include "common/base/hash.h"
#include "common/numeric/halves.h"
#include "kvstore/update/float16.h"

typedef uint32_t __attribute__((may_alias)) stored_word;

/* The top bit of a row's position is set only while the row is checked out. */
#define CHECKED_OUT UINT32_C(0x80000000)

/* A float32 has so many more bits of fraction than a float16. */
enum { DROPPED_BITS = 13 };

KERNEL stored_word *position_of(const row_format *format, float *row)
{
    return (stored_word *)row_state(format, row) + format->state_floats;
}

void rounding_begin_row(const row_format *format, uint64_t seed, uint64_t key, float *row)
{
    uint64_t contents = XXH3_64bits(row, format->bytes - sizeof(stored_word));
    uint64_t hash = hash_key(hash_key(key ^ seed) + contents);
    *position_of(format, row) = (uint32_t)hash & ~CHECKED_OUT;
}

/* Gives DROPPED_BITS random bits. It is Wellons's lowbias32 hash of a Weyl sequence, which needs
 * only 32-bit lanes. */
KERNEL uint32_t draw(uint32_t position, uint32_t column)
{
    uint32_t bits = position * 0x9e3779b9U + column * 0x85ebca6bU;
    bits = (bits ^ bits >> 16) * 0x7feb352dU;
    bits = (bits ^ bits >> 15) * 0x846ca68bU;
    return bits >> (32 - DROPPED_BITS);
}

/* Adds noise to the bits that are dropped, so that they carry in proportion to their size. A
 * subnormal result has more bits to drop. Adding the least normal number, and taking its exponent
 * off again, lines them up; that gives the larger pattern only for such a value. */
KERNEL uint16_t round_by_chance(float value, uint32_t noise)
{
    uint32_t bits = bits_of_float(value);
    int32_t size = (int32_t)(bits & FLOAT_MAGNITUDE);
    float raised = float_of_bits((uint32_t)size) + float_of_bits(FLOAT16_LEAST_NORMAL);
    int32_t subnormal = (int32_t)bits_of_float(raised) - (1 << 23);
    uint32_t aligned = (uint32_t)(subnormal > size ? subnormal : size);
    return (uint16_t)((bits >> 16 & 0x8000) | (aligned - FLOAT16_BIAS_GAP + noise) >> DROPPED_BITS);
}

KERNEL void round_run(stored_half *halves, const float *values, uint32_t position, size_t first,
                      size_t count)
{
    EACH_HALF
    for (uint32_t i = 0; i < (uint32_t)count; i++)
        halves[first + i] = round_by_chance(values[first + i], draw(position, (uint32_t)first + i));
}

/* The commonest width has a loop of its own. */
#define WITH_COMMON_WIDTH(kernel, checkout)                                                        \
    ((checkout)->format->dim == LANES ? kernel(checkout, LANES)                                    \
                                      : kernel(checkout, (checkout)->format->dim))

KERNEL void check_out_width(row_checkout *checkout, size_t dim)
{
    row_checkout job = *checkout;
    row_format format = *job.format;
    for (size_t i = 0; i < job.count; i++) {
        float *row = job.rows[i];
        float *copy = job.space + i * (dim + format.state_floats);
        job.copies[i] = row ? copy : NULL;
        if (!row)
            continue;
        /* The first is always taken, since a damaged checkpoint could have set the bit. */
        if (*position_of(&format, row) & CHECKED_OUT && i > 0) {
            checkout->count = i;
            return;
        }
        *position_of(&format, row) |= CHECKED_OUT;
        float16_widen(copy, row, dim);
        copy_row(copy + dim, row_state(&format, row), format.state_floats);
    }
}

KERNEL void check_out(row_checkout *checkout)
{
    WITH_COMMON_WIDTH(check_out_width, checkout);
}
COMPILE_FOR_EACH_UNIT(check_out_kernels, check_out, row_checkout *);

void rounding_check_out(row_checkout *checkout)
{
    check_out_kernels[vector_unit_best()](checkout);
}

/* Whether no magnitude exceeds that of the bit pattern `most`. A NaN exceeds all. */
KERNEL bool are_within(const float *values, size_t count, uint32_t most)
{
    const stored_word *bits = (const stored_word *)values;
    uint32_t borrows = 0;
#pragma omp simd reduction(| : borrows)
    for (size_t i = 0; i < count; i++)
        borrows |= most - (bits[i] & FLOAT_MAGNITUDE);
    return !(borrows >> 31);
}

KERNEL void put_back_width(row_checkout *checkout, size_t dim)
{
    row_checkout job = *checkout;
    row_format format = *job.format;
    uint32_t most = bits_of_float(FLOAT16_MAX);
    /* One search of all the copies nearly always spares a search of each. */
    bool all_fit = are_within(job.space, job.count * (dim + format.state_floats), most);
    checkout->undone = job.count;
    for (size_t i = 0; i < job.count; i++) {
        float *row = job.rows[i];
        const float *copy = job.copies[i];
        if (!row)
            continue;
        uint32_t position = *position_of(&format, row);
        if (all_fit || (are_within(copy, dim, most) &&
                        are_within(copy + dim, format.state_floats, FLOAT_INFINITY - 1))) {
            position = (position + 1) & ~CHECKED_OUT;
            IN_RUNS(dim, round_run, (stored_half *)row, copy, position);
            copy_row(row_state(&format, row), copy + dim, format.state_floats);
        } else {
            checkout->undone = i;
        }
        *position_of(&format, row) = position & ~CHECKED_OUT;
    }
}

KERNEL void put_back(row_checkout *checkout)
{
    WITH_COMMON_WIDTH(put_back_width, checkout);
}
COMPILE_FOR_EACH_UNIT(put_back_kernels, put_back, row_checkout *);

void rounding_put_back(row_checkout *checkout)
{
    put_back_kernels[vector_unit_best()](checkout);
}
