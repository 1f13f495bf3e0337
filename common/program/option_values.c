#include "common/program/option_values.h"

#include "common/base/base.h"
#include "common/base/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"

typedef struct quantity_unit {
    const char *suffix;
    double factor;
} quantity_unit;

/* `ceiling` is the most that the field can hold. */
static corf_status check_bounds(const option *option, double value, double ceiling)
{
    double most = option->most > 0 ? option->most : ceiling;
    if (value < option->least)
        return fail(CORF_INVALID, "must be at least %.15g", option->least);
    if (value > most)
        return fail(CORF_INVALID, "must be at most %.15g", most);
    return CORF_OK;
}

static bool read_quantity(const char *text, const quantity_unit *units, size_t count, double *value)
{
    char *end;
    double number = strtod(text, &end);
    size_t length = (size_t)(end - text);
    if (length == 0 || strspn(text, DIGITS ".eE+-") < length) /* not "nan", "inf" or hexadecimal */
        return false;
    end += *end == ' ';
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(end, units[i].suffix) == 0) {
            *value = number * units[i].factor;
            return true;
        }
    }
    return false;
}

static corf_status read_digits(const option *option, const char *text, size_t length,
                               uint32_t *count)
{
    if (length == 0 || strspn(text, DIGITS) != length)
        return fail(CORF_INVALID, "must be a whole number%s",
                    option->type == OPTION_RANGE ? ", or two as MIN:MAX" : "");
    double value = (double)strtoull(text, NULL, 10);
    TRY(check_bounds(option, value, UINT32_MAX));
    *count = (uint32_t)value;
    return CORF_OK;
}

static corf_status read_range(const option *option, const char *text, option_range *range)
{
    const char *colon = strchrnul(text, ':');
    TRY(read_digits(option, text, (size_t)(colon - text), &range->low));
    range->high = option->most > 0 ? (uint32_t)option->most : UINT32_MAX;
    if (*colon)
        TRY(read_digits(option, colon + 1, strlen(colon + 1), &range->high));
    if (range->high < range->low)
        return fail(CORF_INVALID, "must have the smaller number first");
    return CORF_OK;
}

static corf_status read_seconds(const option *option, const char *text, double *seconds)
{
    static const quantity_unit units[] = {{"", 1}, {"s", 1}, {"ms", 1e-3}, {"m", 60}, {"h", 3600}};
    if (!read_quantity(text, units, COUNT_OF(units), seconds))
        return fail(CORF_INVALID, "must be a time such as 1.5, 200ms or 5m");
    return check_bounds(option, *seconds, 1e9);
}

static corf_status read_size(const option *option, const char *text, uint64_t *size)
{
    static const quantity_unit units[] = {
        {"", 1},       {"B", 1},      {"K", 0x1p10},   {"KiB", 0x1p10}, {"KB", 1e3},
        {"M", 0x1p20}, {"MB", 1e6},   {"MiB", 0x1p20}, {"G", 0x1p30},   {"GiB", 0x1p30},
        {"GB", 1e9},   {"T", 0x1p40}, {"TiB", 0x1p40}, {"TB", 1e12},
    };
    double bytes;
    if (!read_quantity(text, units, COUNT_OF(units), &bytes))
        return fail(CORF_INVALID, "must be a size such as 512M or 4GiB");
    TRY(check_bounds(option, bytes, 1e18));
    *size = (uint64_t)bytes;
    return CORF_OK;
}

corf_status option_read_value(const option *option, const char *text, void *settings)
{
    void *field = (char *)settings + option->offset;
    switch (option->type) {
    case OPTION_FLAG:
        return text_read_flag(text, field) ? CORF_OK : fail(CORF_INVALID, "must be true or false");
    case OPTION_COUNT:
        return read_digits(option, text, strlen(text), field);
    case OPTION_RANGE:
        return read_range(option, text, field);
    case OPTION_SECONDS:
        return read_seconds(option, text, field);
    case OPTION_SIZE:
        return read_size(option, text, field);
    case OPTION_TEXT:
        *(const char **)field = text;
    }
    return CORF_OK;
}
