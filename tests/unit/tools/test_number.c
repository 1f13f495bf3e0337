/* With an argument N, this tries every Nth float; 1 takes about half an hour. */
#include "tests/unit/tools/memory_table.h"

#include "common/numeric/float_bits.h"
#include "tools/io/base/number.h"

#include <inttypes.h>
#include <math.h>

static uint32_t stride = 10007;

static const char *printed(float value)
{
    static char text[NUMBER_TEXT_SIZE];
    *number_print(value, text) = '\0';
    return text;
}

static void assert_parsed_as_strtof(const char *text)
{
    number parsed;
    if (!number_parse(span_of(text), &parsed) ||
        bits_of_float(parsed.value) != bits_of_float(strtof(text, NULL)))
        fail_msg("%s is misread", text);
}

static void assert_survives(uint32_t bits)
{
    const char *text = printed(float_of_bits(bits));
    number parsed;
    if (!number_parse(span_of(text), &parsed) || bits_of_float(parsed.value) != bits ||
        bits_of_float(strtof(text, NULL)) != bits ||
        bits_of_float((float)strtod(text, NULL)) != bits)
        fail_msg("%08" PRIx32 " is printed as %s", bits, text);
}

static void printed_floats_read_back_to_the_bit_in_any_reader(void **state)
{
    (void)state;
    for (uint32_t bits = 0; bits < 0x7f800000; bits += stride)
        assert_survives(bits | bits << 31);
    for (uint32_t exponent = 1; exponent < 256; exponent++) {
        assert_survives((exponent << 23) - 1);
        assert_survives((exponent - 1) << 23);
    }
}

static void floats_are_printed_briefly(void **state)
{
    (void)state;
    const char *texts[] = {"0.0",       "-0.0",  "1.0",    "0.1",     "-0.418",        "100.0",
                           "1234567.0", "1e+07", "0.0001", "9.5e-05", "3.4028235e+38", "1e-45",
                           "1.4724287", "inf",   "-inf",   "nan"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_string_equal(printed(strtof(texts[i], NULL)), texts[i]);
}

static void text_on_and_beside_a_boundary_rounds_correctly(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        uint32_t bits = (uint32_t)(next_random(&seed) % 0x7f7fffff);
        double boundary = ((double)float_of_bits(bits) + float_of_bits(bits + 1)) / 2;
        char text[256];
        snprintf(text, sizeof text, "%.*e", (int)(next_random(&seed) % 24), boundary);
        assert_parsed_as_strtof(text);
        snprintf(text, sizeof text, "%.150e", boundary);
        assert_parsed_as_strtof(text);
        text[151] = '1';
        assert_parsed_as_strtof(text);
    }
}

static void every_spelling_of_a_number_is_read(void **state)
{
    (void)state;
    const char *texts[] = {"5",
                           "+5.",
                           "-.5",
                           "1E3",
                           "1e+003",
                           "00012.50",
                           "-0",
                           "1e-50",
                           "1e39",
                           "3.4028235677973366e38",
                           "0e999999999999",
                           "1e-999999999999",
                           "123456789012345678901234567890"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_parsed_as_strtof(texts[i]);
    number parsed;
    assert_true(number_parse(span_of("\u22121,5"), &parsed));
    assert_true(parsed.value == -1.5F && parsed.mark == ',');
}

static void what_is_not_a_number_is_refused(void **state)
{
    (void)state;
    const char *texts[] = {"",      "-",       ".",    "e5",  "1e", "1e+",
                           "1.2.3", "1,234.5", "0x10", "1 2", "5%", "--1"};
    number parsed;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_false(number_parse(span_of(texts[i]), &parsed));
}

static void integers_cover_both_int64_and_uint64(void **state)
{
    (void)state;
    uint64_t value;
    assert_true(integer_parse(span_of("18446744073709551615"), &value) && value == UINT64_MAX);
    assert_true(integer_parse(span_of("-9223372036854775808"), &value) && value == UINT64_C(1)
                                                                                       << 63);
    assert_false(integer_parse(span_of("18446744073709551616"), &value));
    assert_false(integer_parse(span_of("-9223372036854775809"), &value));
}

int main(int argc, char **argv)
{
    if (argc > 1)
        stride = (uint32_t)MAX(1, strtoul(argv[1], NULL, 10));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(printed_floats_read_back_to_the_bit_in_any_reader),
        cmocka_unit_test(floats_are_printed_briefly),
        cmocka_unit_test(text_on_and_beside_a_boundary_rounds_correctly),
        cmocka_unit_test(every_spelling_of_a_number_is_read),
        cmocka_unit_test(what_is_not_a_number_is_refused),
        cmocka_unit_test(integers_cover_both_int64_and_uint64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
