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

/* One hash serves LANES columns, by multiply-shift: each takes the top bits of its product with an
 * odd number of its own. Those are uniform, since such a product is a bijection. */
static const uint32_t multipliers[LANES] = {
    0xe7d80069, 0xb9096a05, 0xafae5a3b, 0xc963cfe1, 0xc439f34b, 0xe1454c41, 0xe794ee15, 0x26b563b1,
    0x42840d2b, 0xac8be7d7, 0xa2beee31, 0xd96e5adf, 0xe7aa8577, 0x19fcfc65, 0xdf43efb3, 0x53d23c0b};

KERNEL uint32_t draw(uint32_t position, size_t column)
{
    return (uint32_t)(hash_key((uint64_t)(column / LANES + 1) << 32 | position) >> 32);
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

#ifdef __x86_64__
/* This is round_by_chance(), step for step. */
FOR_AVX512 static inline void round_run_avx512(void *halves, const float *values, uint32_t drawn,
                                               const uint32_t *factors, size_t count)
{
    __mmask16 mask = run_mask(count);
    __m512i products = _mm512_mullo_epi32(_mm512_set1_epi32((int32_t)drawn),
                                          _mm512_maskz_loadu_epi32(mask, factors));
    __m512i noise = _mm512_srli_epi32(products, 32 - DROPPED_BITS);
    __m512 value = _mm512_maskz_loadu_ps(mask, values);
    __m512 size = _mm512_abs_ps(value);
    __m512 raised = _mm512_add_ps(size, _mm512_set1_ps(float_of_bits(FLOAT16_LEAST_NORMAL)));
    __m512i subnormal = _mm512_sub_epi32(_mm512_castps_si512(raised), _mm512_set1_epi32(1 << 23));
    __m512i aligned = _mm512_max_epi32(subnormal, _mm512_castps_si512(size));
    __m512i sum =
        _mm512_add_epi32(_mm512_sub_epi32(aligned, _mm512_set1_epi32(FLOAT16_BIAS_GAP)), noise);
    __m512i sign = _mm512_and_si512(_mm512_srli_epi32(_mm512_castps_si512(value), 16),
                                    _mm512_set1_epi32(0x8000));
    __m512i rounded = _mm512_or_si512(sign, _mm512_srli_epi32(sum, DROPPED_BITS));
    _mm256_mask_storeu_epi16(halves, mask, _mm512_cvtepi32_epi16(rounded));
}
#endif

KERNEL void round_run(vector_unit unit, stored_half *halves, const float *values, uint32_t position,
                      size_t first, size_t count)
{
    uint32_t drawn = draw(position, first);
    const uint32_t *factors = multipliers + first % LANES;
#ifdef __x86_64__
    if (unit == VECTOR_AVX512) {
        round_run_avx512(halves + first, values + first, drawn, factors, count);
        return;
    }
#endif
    (void)unit;
    EACH_HALF
    for (size_t i = 0; i < count; i++)
        halves[first + i] =
            round_by_chance(values[first + i], drawn * factors[i] >> (32 - DROPPED_BITS));
}

/* Rows of the commonest width have loops of their own, with Adagrad's state or row-wise Adagrad's.
 */
#define WITH_COMMON_SIZES(kernel, checkout, unit)                                                  \
    do {                                                                                           \
        const row_format *format = (checkout)->format;                                             \
        if (format->dim == LANES && format->state_floats == LANES)                                 \
            kernel(checkout, unit, LANES, LANES);                                                  \
        else if (format->dim == LANES && format->state_floats == 1)                                \
            kernel(checkout, unit, LANES, 1);                                                      \
        else                                                                                       \
            kernel(checkout, unit, format->dim, format->state_floats);                             \
    } while (0)

KERNEL void check_out_sized(row_checkout *checkout, vector_unit unit, size_t dim,
                            size_t state_floats)
{
    row_checkout job = *checkout;
    row_format format = {.state_floats = state_floats, .value_words = divide_up(dim, 2)};
    for (size_t i = 0; i < job.count; i++) {
        float *row = job.rows[i];
        float *copy = job.space + i * (dim + state_floats);
        job.copies[i] = row ? copy : NULL;
        if (!row)
            continue;
        /* The first is always taken, since a damaged checkpoint could have set the bit. */
        if (*position_of(&format, row) & CHECKED_OUT && i > 0) {
            checkout->count = i;
            return;
        }
        *position_of(&format, row) |= CHECKED_OUT;
        float16_widen(unit, copy, row, dim);
        copy_row(copy + dim, row_state(&format, row), state_floats);
    }
}

KERNEL void check_out(row_checkout *checkout, vector_unit unit)
{
    WITH_COMMON_SIZES(check_out_sized, checkout, unit);
}
SPECIALISE_FOR_EACH_UNIT(check_out_kernels, check_out, row_checkout *);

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

KERNEL void put_back_sized(row_checkout *checkout, vector_unit unit, size_t dim,
                           size_t state_floats)
{
    row_checkout job = *checkout;
    row_format format = {.state_floats = state_floats, .value_words = divide_up(dim, 2)};
    uint32_t most = bits_of_float(FLOAT16_MAX);
    /* One search of all the copies nearly always spares a search of each. */
    bool all_fit = are_within(job.space, job.count * (dim + state_floats), most);
    checkout->undone = job.count;
    for (size_t i = 0; i < job.count; i++) {
        float *row = job.rows[i];
        const float *copy = job.copies[i];
        if (!row)
            continue;
        uint32_t position = *position_of(&format, row);
        if (all_fit || (are_within(copy, dim, most) &&
                        are_within(copy + dim, state_floats, FLOAT_INFINITY - 1))) {
            position = (position + 1) & ~CHECKED_OUT;
            IN_RUNS(dim, round_run, unit, (stored_half *)row, copy, position);
            copy_row(row_state(&format, row), copy + dim, state_floats);
        } else {
            checkout->undone = i;
        }
        *position_of(&format, row) = position & ~CHECKED_OUT;
    }
}

KERNEL void put_back(row_checkout *checkout, vector_unit unit)
{
    WITH_COMMON_SIZES(put_back_sized, checkout, unit);
}
SPECIALISE_FOR_EACH_UNIT(put_back_kernels, put_back, row_checkout *);

void rounding_put_back(row_checkout *checkout)
{
    put_back_kernels[vector_unit_best()](checkout);
}
