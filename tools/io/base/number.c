/* Both directions work in doubles, whose 29 extra bits leave no doubt about a float except very
 * near a rounding boundary. Printing keeps clear of those, and parsing hands them to strtof(). */
#include "tools/io/base/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LEAST_POWER = -60,
    MOST_POWER = 59,
    EXACT_DIGITS = 128, /* No boundary between two floats has more than 113 digits. */
    MAX_EXPONENT = 100000000,
};

#define DECADE(tens)                                                                               \
    1e##tens##0, 1e##tens##1, 1e##tens##2, 1e##tens##3, 1e##tens##4, 1e##tens##5, 1e##tens##6,     \
        1e##tens##7, 1e##tens##8, 1e##tens##9

/* Multiplies by 10^`power`, to within two units in the last place. */
static double scale(double value, int power)
{
    static const double powers[] = {DECADE(0), DECADE(1), DECADE(2), DECADE(3),
                                    DECADE(4), DECADE(5), 1e60};
    return power < 0 ? value / powers[-power] : value * powers[power];
}

typedef struct decimal {
    text_span digits;  /* They include the mark. */
    uint64_t leading;  /* The first 18 or so significant digits. */
    int leading_power; /* The value is about leading * 10^(leading_power + exponent). */
    int exponent;
    char mark;
} decimal;

static const char *scan_digits(const char *at, const char *end, decimal *parts)
{
    const uint64_t full = UINT64_C(100000000000000000);
    const char *begin = at;
    for (; at < end && is_digit(*at); at++) {
        if (parts->leading < full)
            parts->leading = parts->leading * 10 + (uint64_t)(*at - '0');
        else
            parts->leading_power++;
    }
    if (at < end && (*at == '.' || *at == ',')) {
        parts->mark = *at;
        for (at++; at < end && is_digit(*at); at++) {
            if (parts->leading < full) {
                parts->leading = parts->leading * 10 + (uint64_t)(*at - '0');
                parts->leading_power--;
            }
        }
    }
    parts->digits = span_between(begin, at);
    return at;
}

/* Word processors and web pages give a minus sign, U+2212, for the hyphen. */
static inline bool take_sign(text_span *text)
{
    if (text->size == 0)
        return false;
    bool typeset = span_starts_with(*text, "\xe2\x88\x92");
    bool negative = text->bytes[0] == '-';
    size_t size = typeset ? 3 : (size_t)(negative | (text->bytes[0] == '+'));
    *text = span_skip(*text, size);
    return negative | typeset;
}

static bool scan_exponent(text_span text, int *exponent)
{
    if (text.bytes[0] != 'e' && text.bytes[0] != 'E')
        return false;
    text = span_skip(text, 1);
    bool negative = take_sign(&text);
    int magnitude = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!is_digit(text.bytes[i]))
            return false;
        magnitude = MIN(magnitude * 10 + (text.bytes[i] - '0'), MAX_EXPONENT);
    }
    *exponent = negative ? -magnitude : magnitude;
    return text.size > 0;
}

/* strtof() looks to the locale only for the decimal mark, so it is given none. */
static float round_exactly(const decimal *parts)
{
    char text[EXACT_DIGITS + 24] = "0";
    size_t size = 1;
    int power = parts->exponent;
    bool fraction = false;
    for (size_t i = 0; i < parts->digits.size; i++) {
        char c = parts->digits.bytes[i];
        if (!is_digit(c)) {
            fraction = true;
            continue;
        }
        power -= fraction;
        if (size > EXACT_DIGITS) {
            power++;
            if (c != '0')
                text[EXACT_DIGITS] = '1'; /* It matters only that some digit is not 0. */
        } else if (size > 1 || c != '0') {
            text[size++] = c;
        }
    }
    snprintf(text + size, sizeof text - size, "e%d", power);
    return strtof(text, NULL);
}

static float round_to_float(const decimal *parts)
{
    int power = parts->leading_power + parts->exponent;
    if (parts->leading == 0)
        return 0;
    if (power < LEAST_POWER || power > MOST_POWER)
        return round_exactly(parts);
    double estimate = scale((double)(int64_t)parts->leading, power);
    uint64_t bits;
    memcpy(&bits, &estimate, sizeof bits);
    int64_t from_boundary = (int64_t)(bits & 0x1fffffff) - 0x10000000;
    if (llabs(from_boundary) <= 8 || estimate < FLT_MIN || estimate > FLT_MAX)
        return round_exactly(parts);
    return (float)estimate;
}

bool number_parse(text_span text, number *parsed)
{
    bool negative = take_sign(&text);
    decimal parts = {0};
    const char *rest = scan_digits(text.bytes, span_end(text), &parts);
    if (parts.digits.size == (parts.mark != 0)) {
        bool infinite = span_is_one_of(text, "inf infinity");
        *parsed = (number){infinite ? INFINITY : NAN, 0};
        return infinite || span_is_one_of(text, "nan");
    }
    if (rest < span_end(text) &&
        !scan_exponent(span_between(rest, span_end(text)), &parts.exponent))
        return false;
    *parsed = (number){round_to_float(&parts) * (float)(1 - 2 * negative), parts.mark};
    return true;
}

bool is_number(text_span text)
{
    number parsed;
    return number_parse(text, &parsed) && isfinite(parsed.value);
}

bool integer_parse(text_span text, uint64_t *value)
{
    bool negative = take_sign(&text);
    uint64_t magnitude = 0;
    for (size_t i = 0; i < text.size; i++)
        if (!is_digit(text.bytes[i]) || __builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, text.bytes[i] - '0', &magnitude))
            return false;
    *value = negative ? -magnitude : magnitude;
    return text.size > 0 && (!negative || magnitude <= UINT64_C(1) << 63);
}

#define PAIRS(tens)                                                                                \
#tens "0" #tens "1" #tens "2" #tens "3" #tens "4" #tens "5" #tens "6" #tens "7" #tens          \
          "8" #tens "9"

/* Fills backwards from `end`, two digits at a time, and returns the beginning. */
static char *print_digits(uint64_t value, char *end)
{
    static const char pairs[] =
        PAIRS(0) PAIRS(1) PAIRS(2) PAIRS(3) PAIRS(4) PAIRS(5) PAIRS(6) PAIRS(7) PAIRS(8) PAIRS(9);
    do {
        end -= 2;
        memcpy(end, pairs + 2 * (value % 100), 2);
        value /= 100;
    } while (value != 0);
    return end + (*end == '0');
}

/* Returns the fewest digits that, times 10^`power`, round to the positive float with these bits. */
static uint64_t shortest(uint32_t bits, int *power)
{
    float around[3];
    memcpy(around, (uint32_t[]){bits - 1, bits, bits + 1}, sizeof around);
    double value = around[1];
    double below = value - around[0];
    double above = isinf(around[2]) ? below : around[2] - value;

    /* Scale the value to ten or eleven digits before the point. 78913 / 2^18 is log10(2). */
    int binary_exponent;
    frexp(value, &binary_exponent);
    *power = (((binary_exponent - 1) * 78913) >> 18) - 9;
    double unit = scale(1, -*power);
    double scaled = value * unit;
    const double half = 0.499999;
    uint64_t low = (uint64_t)(int64_t)(scaled - below * unit * half) + 1;
    uint64_t high = (uint64_t)(int64_t)(scaled + above * unit * half);

    double step = 1;
    while ((low + 9) / 10 <= high / 10) {
        low = (low + 9) / 10;
        high /= 10;
        step *= 10;
        ++*power;
    }
    uint64_t nearest = (uint64_t)llrint(scaled / step);
    return MIN(MAX(nearest, low), high);
}

static char *print_zeros(char *text, int count)
{
    while (count-- > 0)
        *text++ = '0';
    return text;
}

static char *print_scientific(text_span digits, int exponent, char *text)
{
    *text++ = digits.bytes[0];
    if (digits.size > 1)
        *text++ = '.';
    text = mempcpy(text, digits.bytes + 1, digits.size - 1);
    *text++ = 'e';
    *text++ = exponent < 0 ? '-' : '+';
    *text++ = (char)('0' + abs(exponent) / 10);
    *text++ = (char)('0' + abs(exponent) % 10);
    return text;
}

/* `point` digits come before the point. */
static char *print_plain(text_span digits, int point, char *text)
{
    size_t whole = point <= 0 ? 0 : MIN((size_t)point, digits.size);
    text = mempcpy(text, digits.bytes, whole);
    text = print_zeros(text, MAX(point, 1) - (int)whole);
    *text++ = '.';
    text = print_zeros(text, whole == digits.size ? 1 : -point);
    return mempcpy(text, digits.bytes + whole, digits.size - whole);
}

char *number_print(float value, char *text)
{
    if (isnan(value))
        return mempcpy(text, "nan", 3);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    *text = '-';
    text += bits >> 31;
    if (isinf(value) || value == 0)
        return mempcpy(text, value == 0 ? "0.0" : "inf", 3);
    int power;
    char buffer[NUMBER_TEXT_SIZE];
    char *end = buffer + sizeof buffer;
    text_span digits = span_between(print_digits(shortest(bits & INT32_MAX, &power), end), end);
    int point = (int)digits.size + power;
    if (point < -3 || point > 7)
        return print_scientific(digits, point - 1, text);
    return print_plain(digits, point, text);
}
