/* A table's definition as one line. Definitions that differ give lines that differ. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/optimizer_spec.h"
#include "common/table_spec.h"

PRINTF_LIKE(2) static void append(char *text, const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text + used, TABLE_SPEC_TEXT_SIZE - used, format, arguments);
    va_end(arguments);
}

/* With no more digits than it takes to read back the same. */
static void append_number(char *text, double value)
{
    char digits[32] = "0";
    for (int precision = DBL_DIG; value != 0 && precision <= DBL_DECIMAL_DIG; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value)
            break;
    }
    append(text, "%s", digits);
}

static void append_setting(char *text, const char *name)
{
    append(text, "%s%s", text[strlen(text) - 1] == '(' ? "" : ", ", name);
}

static void append_optimizer(char *text, const corf_optimizer *optimizer)
{
    append(text, ", %s(", optimizer_name(optimizer));
    for (size_t i = 0; i < OPTIMIZER_NUMBERS; i++) {
        const char *name = optimizer_number_name(i);
        double value = optimizer_number(optimizer, i);
        bool is_bound = strstr(name, "_weight") != NULL;
        if (is_bound ? isinf(value) : value == 0)
            continue;
        append_setting(text, name);
        append(text, "=");
        append_number(text, value);
    }
    if (optimizer->nesterov)
        append_setting(text, "nesterov");
    if (optimizer->decoupled)
        append_setting(text, "decoupled");
    if (optimizer->scale_stale)
        append_setting(text, "scale_stale");
    append(text, ")");
}

static void append_init(char *text, const corf_init *init)
{
    static const struct {
        const char *name;
        int numbers;
    } kinds[] = {
        [CORF_ZEROS] = {"Zeros", 0},     [CORF_CONSTANT] = {"Constant", 1},
        [CORF_UNIFORM] = {"Uniform", 2}, [CORF_NORMAL] = {"Normal", 2},
        [CORF_VALUES] = {"Values", 0},
    };
    append(text, ", %s(", kinds[init->kind].name);
    for (int i = 0; i < kinds[init->kind].numbers; i++) {
        append_setting(text, "");
        append_number(text, i == 0 ? init->a : init->b);
    }
    append(text, ")");
}

static void append_life(char *text, const corf_table_options *options)
{
    if (options->admit_after != 0)
        append(text, ", admit_after=%" PRIu32, options->admit_after);
    if (options->admit_probability != 0) {
        append(text, ", admit_probability=");
        append_number(text, options->admit_probability);
    }
    if (options->evict_after != 0)
        append(text, ", evict_after=%" PRIu64, options->evict_after);
    if (options->max_rows != 0)
        append(text, ", max_rows=%" PRIu64, options->max_rows);
    if (options->clicks)
        append(text, ", clicks");
}

void table_spec_describe(const table_spec *spec, char text[TABLE_SPEC_TEXT_SIZE])
{
    const corf_table_options *options = &spec->options;
    text[0] = '\0';
    if (spec->dense) {
        append(text, "dense, shape=(");
        for (uint32_t axis = 0; axis < options->axes; axis++)
            append(text, "%s%" PRIu64, axis ? ", " : "", options->shape[axis]);
        append(text, ")");
    } else {
        append(text, "sparse, dim=%" PRIu32, options->dim);
    }
    append_optimizer(text, &options->optimizer);
    append_init(text, &options->init);
    append(text, ", seed=%" PRIu64 ", reduce=%s", options->seed,
           options->reduce == CORF_REDUCE_SUM ? "sum" : "mean");
    append_life(text, options);
}

void table_spec_describe_value(const table_spec *spec, uint64_t key, size_t column,
                               char text[VALUE_PLACE_SIZE])
{
    if (spec->dense)
        snprintf(text, VALUE_PLACE_SIZE, "value %" PRIu64,
                 (key - spec->first_key) * spec->options.dim + column);
    else
        snprintf(text, VALUE_PLACE_SIZE, "key %" PRIu64 ", column %zu", key, column);
}

corf_status table_spec_overflow(const table_spec *spec, uint64_t key)
{
    return fail(CORF_INVALID,
                "table '%s': an update would have made a NaN or an infinity in %s %" PRIu64
                ", so that and any like it keep their values and state; clip the gradients, or "
                "lower the learning rate",
                spec->name, spec->dense ? "block" : "the row of key",
                spec->dense ? key - spec->first_key : key);
}
