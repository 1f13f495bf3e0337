/* 16-bit floats against their definition, on every vector unit and in a careless rounding mode. */
#include "common/numeric/halves.h"
#include "common/numeric/vector.h"
#include "tests/support/testing.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

typedef struct format {
    corf_type type;
    int fraction_bits, bias;
    uint16_t infinity;
} format;

static const format formats[] = {{CORF_FLOAT16, 10, 15, 0x7c00}, {CORF_BFLOAT16, 7, 127, 0x7f80}};

enum { MOST_FINITE = 0x7f80, SIGN = 0x8000, AROUND = 4 };

/* Of a positive half. For infinity, it is the number that would have come next. */
static double value_of(const format *of, unsigned half)
{
    unsigned one = 1U << of->fraction_bits;
    int exponent = (int)(half / one);
    return ldexp(half % one + (exponent > 0 ? one : 0),
                 MAX(exponent, 1) - of->bias - of->fraction_bits);
}

/* Each half, the tie above it, and the floats on either side of that. */
static void assert_rounds(const format *of, unsigned sign)
{
    static float values[MOST_FINITE][AROUND];
    static uint16_t wanted[MOST_FINITE][AROUND];
    static float back[MOST_FINITE][AROUND];
    for (unsigned half = 0; half < of->infinity; half++) {
        float tie = (float)((value_of(of, half) + value_of(of, half + 1)) / 2);
        float around[] = {(float)value_of(of, half), nextafterf(tie, 0), tie,
                          nextafterf(tie, INFINITY)};
        unsigned nearest[] = {half, half, half + half % 2, half + 1};
        for (size_t i = 0; i < AROUND; i++) {
            values[half][i] = sign ? -around[i] : around[i];
            wanted[half][i] = (uint16_t)(sign | nearest[i]);
        }
    }
    size_t count = (size_t)of->infinity * AROUND;
    fesetround(FE_UPWARD);
    size_t overflow = halves_find_overflow((float *)values, count, of->type);
    halves_unpack((float *)back, wanted, count, of->type);
    fesetround(FE_TONEAREST);
    assert_int_equal(overflow, count - 2);
    for (unsigned half = 0; half < of->infinity; half++)
        assert_memory_equal(back[half], values[half], sizeof(float));
    fesetround(FE_UPWARD);
    halves_pack((float *)values, count, of->type);
    fesetround(FE_TONEAREST);
    assert_memory_equal(values, wanted, count * sizeof(uint16_t));
}

static void rounding_is_to_the_nearest_and_ties_to_even(void **state)
{
    (void)state;
    for (vector_unit unit = VECTOR_PORTABLE; unit < VECTOR_UNITS; unit++) {
        vector_unit_limit(unit);
        for (size_t i = 0; i < COUNT_OF(formats); i++) {
            assert_rounds(&formats[i], 0);
            assert_rounds(&formats[i], SIGN);
        }
    }
}

static void what_is_not_finite_stays_so_and_is_no_overflow(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        float values[] = {-INFINITY, NAN, 0, FLT_MAX};
        memcpy(&values[2], &(uint32_t){0x7f800001}, sizeof(float));
        float back[COUNT_OF(values)];
        assert_int_equal(halves_find_overflow(values, COUNT_OF(values), formats[i].type), 3);
        halves_pack(values, COUNT_OF(values), formats[i].type);
        halves_unpack(back, values, COUNT_OF(values), formats[i].type);
        assert_true(back[0] == -INFINITY && isnan(back[1]) && isnan(back[2]) && isinf(back[3]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_is_to_the_nearest_and_ties_to_even),
        cmocka_unit_test(what_is_not_finite_stays_so_and_is_no_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
