/* The 16-bit conversions, against the formats' definitions. */
#include "tests/support/testing.h"

#include <math.h>

#include "communicator/cuda/numbers.h"

typedef struct format {
    float (*widen)(uint16_t bits);
    uint16_t (*narrow)(float value);
    int fraction_bits, bias;
    uint16_t infinity;
} format;

static const format formats[] = {
    {float_of_float16, float16_of_float, 10, 15, 0x7c00},
    {float_of_bfloat16, bfloat16_of_float, 7, 127, 0x7f80},
};

/* Infinity's bits give the power of two after the largest number. */
static double meaning(const format *of, uint32_t bits)
{
    int exponent = (int)(bits >> of->fraction_bits);
    double fraction = ldexp(bits & ((1U << of->fraction_bits) - 1), -of->fraction_bits);
    return exponent == 0 ? ldexp(fraction, 1 - of->bias) : ldexp(1 + fraction, exponent - of->bias);
}

static void assert_narrows(const format *of, float value, uint32_t expected)
{
    assert_int_equal(of->narrow(value), expected);
    assert_int_equal(of->narrow(-value), expected | 0x8000);
}

static void every_number_widens_exactly(void **state)
{
    (void)state;
    for (const format *of = formats; of < formats + COUNT_OF(formats); of++) {
        for (uint32_t bits = 0; bits <= of->infinity; bits++) {
            float expected = bits == of->infinity ? INFINITY : (float)meaning(of, bits);
            assert_int_equal(bits_of_float(of->widen(bits)), bits_of_float(expected));
            assert_int_equal(bits_of_float(of->widen(bits | 0x8000)), bits_of_float(-expected));
        }
        for (uint32_t bits = of->infinity + 1; bits < 0x8000; bits++)
            assert_true(isnan(of->widen(bits)) && isnan(of->widen(bits | 0x8000)));
    }
}

static void narrowing_takes_the_nearest_and_of_two_the_even(void **state)
{
    (void)state;
    for (const format *of = formats; of < formats + COUNT_OF(formats); of++) {
        for (uint32_t bits = 0; bits < of->infinity; bits++) {
            float middle = (float)((meaning(of, bits) + meaning(of, bits + 1)) / 2);
            assert_narrows(of, (float)meaning(of, bits), bits);
            assert_narrows(of, nextafterf(middle, 0), bits);
            assert_narrows(of, middle, bits + bits % 2);
            assert_narrows(of, nextafterf(middle, INFINITY), bits + 1);
        }
    }
}

static void the_extremes_narrow_to_zero_infinity_and_nan(void **state)
{
    (void)state;
    static const uint32_t nans[] = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xff800001, 0xffffffff};
    for (const format *of = formats; of < formats + COUNT_OF(formats); of++) {
        for (int power = -149; power < -of->bias - of->fraction_bits; power++)
            assert_narrows(of, ldexpf(1, power), 0);
        for (int power = of->bias + 1; power <= 128; power++)
            assert_narrows(of, ldexpf(1, power), of->infinity);
        for (size_t i = 0; i < COUNT_OF(nans); i++)
            assert_true((of->narrow(float_of_bits(nans[i])) & 0x7fff) > of->infinity);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_number_widens_exactly),
        cmocka_unit_test(narrowing_takes_the_nearest_and_of_two_the_even),
        cmocka_unit_test(the_extremes_narrow_to_zero_infinity_and_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
