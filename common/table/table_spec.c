#include "common/table/table_spec.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/base/hash.h"
#include "common/base/sized.h"
#include "common/base/text.h"
#include "common/numeric/halves.h"
#include "common/numeric/vector.h"
#include "common/table/init_spec.h"
#include "common/table/optimizer_spec.h"
#include "common/table/schedule.h"
#include "common/table/table.pb-c.h"

void corf_table_options_init(corf_table_options *options, size_t size)
{
    corf_table_options defaults;
    memset(&defaults, 0, sizeof defaults);
    defaults.optimizer = corf_sgd(0.01);
    defaults.seed = CORF_SEED_FROM_NAME;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status check_name(const char *name)
{
    if (!name || !*name)
        return fail(CORF_INVALID, "a table needs a name");
    if (strnlen(name, CORF_MAX_NAME + 1) > CORF_MAX_NAME)
        return fail(CORF_LIMIT, "a table's name has at most %d bytes", CORF_MAX_NAME);
    const unsigned char *bytes = (const unsigned char *)name;
    for (size_t i = 0; bytes[i]; i++) {
        bool c1_in_utf8 = bytes[i] == 0xc2 && bytes[i + 1] >= 0x80 && bytes[i + 1] < 0xa0;
        if (bytes[i] < ' ' || bytes[i] == 0x7f || c1_in_utf8)
            return fail(CORF_INVALID, "a table's name has a control character at byte %zu", i);
    }
    return CORF_OK;
}

corf_status table_options_take(corf_table_options *copy, const corf_table_options *options)
{
    if (!options)
        return fail(CORF_INVALID, "the options are NULL");
    corf_table_options_init(copy, sizeof *copy);
    TRY(sized_take(copy, sizeof *copy, options, "CORF_TABLE_OPTIONS_INIT"));
    for (size_t i = 0; i < sizeof copy->reserved; i++)
        if (copy->reserved[i] != 0)
            return fail(CORF_INVALID, "the options set a field that this version of Corf lacks");
    return CORF_OK;
}

static corf_status complete_sparse(corf_table_options *options)
{
    if (options->dim == 0)
        return fail(CORF_INVALID, "dim must be at least 1");
    if (options->dim > CORF_MAX_DIM)
        return fail(CORF_LIMIT, "dim is %" PRIu32 "; the limit is %d", options->dim, CORF_MAX_DIM);
    if (options->axes != 0)
        return fail(CORF_INVALID, "axes and shape are for dense tables; a sparse one has dim");
    if (options->admit_after > MAX_ADMIT_AFTER)
        return fail(CORF_LIMIT, "admit_after is %" PRIu32 "; the limit is %d", options->admit_after,
                    MAX_ADMIT_AFTER);
    if (!(options->admit_probability >= 0 && options->admit_probability <= 1))
        return fail(CORF_INVALID, "admit_probability is %g; it must be from 0 to 1",
                    options->admit_probability);
    if (options->admit_after != 0 && options->admit_probability != 0)
        return fail(CORF_INVALID, "set admit_after or admit_probability, not both");
    return CORF_OK;
}

static const char *sparse_setting(const corf_table_options *options)
{
    if (options->admit_after != 0)
        return "admit_after";
    if (options->admit_probability != 0)
        return "admit_probability";
    if (options->evict_after != 0)
        return "evict_after";
    if (options->max_rows != 0)
        return "max_rows";
    if (options->dtype != CORF_FLOAT32)
        return "a dtype other than float32";
    return options->clicks ? "clicks" : NULL;
}

static corf_status complete_dense(table_spec *spec)
{
    corf_table_options *options = &spec->options;
    if (sparse_setting(options))
        return fail(CORF_INVALID, "%s is for sparse tables", sparse_setting(options));
    if (options->axes > CORF_MAX_AXES)
        return fail(CORF_LIMIT, "axes is %" PRIu32 "; the limit is %d", options->axes,
                    CORF_MAX_AXES);
    if (options->axes == 0 && options->shape[0] != 0)
        return fail(CORF_INVALID, "shape is set but axes is 0; say how many of shape count");
    spec->values = 1;
    for (uint32_t axis = 0; axis < options->axes; axis++) {
        if (options->shape[axis] == 0)
            return fail(CORF_INVALID, "shape[%" PRIu32 "] must be at least 1", axis);
        if (options->shape[axis] > CORF_MAX_DENSE_VALUES / spec->values)
            return fail(CORF_LIMIT, "shape gives more values than the limit, 2^36");
        spec->values *= options->shape[axis];
    }
    spec->blocks = divide_up(spec->values, DENSE_BLOCK_VALUES);
    uint64_t width = divide_up(spec->values, spec->blocks);
    options->dim = (uint32_t)(spec->blocks == 1 ? width : divide_up(width, LANES) * LANES);
    spec->first_key = hash_key(options->seed) << 32;
    return CORF_OK;
}

/* A bound beyond float16's range stays, so that an update which gets that far is an overflow. */
static double float16_lower_bound(double bound)
{
    return bound < -FLOAT16_MAX ? bound : halves_float16_ceiling((float)bound);
}

corf_optimizer table_spec_optimizer(const table_spec *spec)
{
    corf_optimizer optimizer = spec->options.optimizer;
    if (spec->options.dtype == CORF_FLOAT16) {
        optimizer.min_weight = float16_lower_bound(optimizer.min_weight);
        optimizer.max_weight = -float16_lower_bound(-optimizer.max_weight);
    }
    return optimizer;
}

static corf_status check_dtype(const table_spec *spec)
{
    const corf_table_options *options = &spec->options;
    if (options->dtype == CORF_FLOAT32)
        return CORF_OK;
    if (options->dtype != CORF_FLOAT16)
        return fail(CORF_INVALID, "dtype is %d; it must be CORF_FLOAT32 or CORF_FLOAT16",
                    (int)options->dtype);
    if (init_reach(&options->init) > FLOAT16_MAX)
        return fail(CORF_INVALID, "init could give %g, and float16 holds at most 65504",
                    init_reach(&options->init));
    corf_optimizer optimizer = table_spec_optimizer(spec);
    if (MAX(optimizer.min_weight, (double)-FLOAT16_MAX) >
        MIN(optimizer.max_weight, (double)FLOAT16_MAX))
        return fail(CORF_INVALID, "no float16 lies between min_weight %g and max_weight %g",
                    options->optimizer.min_weight, options->optimizer.max_weight);
    return CORF_OK;
}

static corf_status complete(table_spec *spec, const corf_table_options *requested)
{
    corf_table_options *options = &spec->options;
    TRY(table_options_take(options, requested));
    if (options->seed == CORF_SEED_FROM_NAME)
        options->seed = XXH3_64bits(spec->name, strlen(spec->name));
    TRY(spec->dense ? complete_dense(spec) : complete_sparse(options));
    for (uint32_t axis = options->axes; axis < CORF_MAX_AXES; axis++)
        options->shape[axis] = 0;
    if ((unsigned)options->reduce > CORF_REDUCE_SUM)
        return fail(CORF_INVALID, "reduce %d is unknown", (int)options->reduce);
    TRY(optimizer_check(&options->optimizer, spec->dense));
    TRY(init_check(&options->init, spec->dense));
    options->init.values = NULL;
    TRY(check_dtype(spec));
    return schedule_check(&options->schedule);
}

corf_status table_spec_make(table_spec *spec, const char *name, bool dense,
                            const corf_table_options *options)
{
    TRY(check_name(name));
    table_spec draft = {.dense = dense};
    memcpy(draft.name, name, strlen(name) + 1);
    corf_status status = complete(&draft, options);
    if (status != CORF_OK)
        return fail_within(status, "table \"%s\"", name);
    *spec = draft;
    return CORF_OK;
}

corf_status table_spec_check_partitions(const table_spec *spec, uint32_t partitions)
{
    if (spec->options.max_rows == 0 || spec->options.max_rows >= partitions)
        return CORF_OK;
    return fail(CORF_INVALID,
                "table \"%s\": max_rows is %" PRIu64 ", but each of the job's %" PRIu32
                " partitions needs a share of it; raise max_rows or lower --partitions",
                spec->name, spec->options.max_rows, partitions);
}

uint32_t table_spec_state_floats(const table_spec *spec)
{
    const corf_optimizer *optimizer = &spec->options.optimizer;
    const optimizer_type *type = optimizer_type_of(optimizer->kind);
    uint32_t per_value = type->state_per_value + (optimizer->momentum != 0);
    return per_value * spec->options.dim + type->state_per_row;
}

size_t table_spec_row_bytes(const table_spec *spec)
{
    size_t counts = spec->options.clicks ? 2 : 0;
    return (spec->options.dim + table_spec_state_floats(spec) + counts) * sizeof(float);
}

/* ---- The description. Definitions that differ give lines that differ. ---- */

#define APPEND(text, ...) text_append(text, TABLE_SPEC_TEXT_SIZE, __VA_ARGS__)

/* Appends no more digits than it takes to read back the same number. */
static void append_number(char *text, const char *prefix, double value)
{
    char digits[32] = "0";
    for (int precision = DBL_DIG; value != 0 && precision <= DBL_DECIMAL_DIG; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, value);
        if (strtod(digits, NULL) == value)
            break;
    }
    APPEND(text, "%s%s", prefix, digits);
}

static void append_optimizer(char *text, const corf_optimizer *optimizer)
{
    APPEND(text, ", %s(", optimizer_type_of(optimizer->kind)->name);
    const char *separator = "";
    for (const optimizer_setting *setting = optimizer_settings; setting->name; setting++) {
        double value = optimizer_get(optimizer, setting);
        bool is_unset = setting->range == SETTING_BOUND ? isinf(value) : value == 0;
        if (is_unset || setting->range == SETTING_RATE)
            continue;
        APPEND(text, "%s%s", separator, setting->name);
        if (setting->range != SETTING_SWITCH)
            append_number(text, "=", value);
        separator = ", ";
    }
    APPEND(text, ")");
}

static void append_init(char *text, const corf_init *init)
{
    const init_type *type = &init_types[init->kind];
    APPEND(text, ", %s(", type->name);
    if (type->numbers > 0)
        append_number(text, "", init->a);
    if (type->numbers > 1)
        append_number(text, ", ", init->b);
    APPEND(text, ")");
}

static void append_sparse_settings(char *text, const corf_table_options *options)
{
    if (options->admit_after != 0)
        APPEND(text, ", admit_after=%" PRIu32, options->admit_after);
    if (options->admit_probability != 0)
        append_number(text, ", admit_probability=", options->admit_probability);
    if (options->evict_after != 0)
        APPEND(text, ", evict_after=%" PRIu64, options->evict_after);
    if (options->max_rows != 0)
        APPEND(text, ", max_rows=%" PRIu64, options->max_rows);
    if (options->clicks)
        APPEND(text, ", clicks");
}

void table_spec_describe(const table_spec *spec, char text[TABLE_SPEC_TEXT_SIZE])
{
    const corf_table_options *options = &spec->options;
    text[0] = '\0';
    if (spec->dense) {
        APPEND(text, "dense, shape=(");
        for (uint32_t axis = 0; axis < options->axes; axis++)
            APPEND(text, "%s%" PRIu64, axis ? ", " : "", options->shape[axis]);
        APPEND(text, ")");
    } else {
        APPEND(text, "sparse, dim=%" PRIu32, options->dim);
    }
    if (options->dtype != CORF_FLOAT32)
        APPEND(text, ", dtype=%s", wire_type_name(options->dtype));
    append_optimizer(text, &options->optimizer);
    append_init(text, &options->init);
    APPEND(text, ", seed=%" PRIu64 ", reduce=%s", options->seed,
           options->reduce == CORF_REDUCE_SUM ? "sum" : "mean");
    append_sparse_settings(text, options);
}

/* The description is exact and canonical, so what is compared is just what a conflict shows. */
bool table_spec_equal(const table_spec *a, const table_spec *b)
{
    char first[TABLE_SPEC_TEXT_SIZE];
    char second[TABLE_SPEC_TEXT_SIZE];
    table_spec_describe(a, first);
    table_spec_describe(b, second);
    return strcmp(a->name, b->name) == 0 && strcmp(first, second) == 0;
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

corf_status table_spec_check_range(const table_spec *spec, const uint64_t *keys, const float *rows,
                                   size_t count, size_t width)
{
    size_t total = count * width;
    size_t at = halves_find_overflow(rows, total, spec->options.dtype);
    while (at < total && at % width >= spec->options.dim) {
        size_t next_row = at - at % width + width;
        at = next_row + halves_find_overflow(rows + next_row, total - next_row, CORF_FLOAT16);
    }
    if (at == total)
        return CORF_OK;
    char where[VALUE_PLACE_SIZE];
    table_spec_describe_value(spec, keys[at / width], at % width, where);
    return fail(CORF_INVALID,
                "table '%s': the value of %s is %g, and its dtype, float16, holds at most 65504",
                spec->name, where, rows[at]);
}

corf_status table_spec_overflow(const table_spec *spec, uint64_t key)
{
    bool is_float16 = spec->options.dtype == CORF_FLOAT16;
    return fail(CORF_INVALID,
                "table '%s': an update would have made a NaN or an infinity in %s %" PRIu64
                "%s, so that and any like it keep their values and state; clip the gradients, or "
                "lower the learning rate",
                spec->name, spec->dense ? "block" : "the row of key",
                spec->dense ? key - spec->first_key : key,
                is_float16 ? " (float16 holds at most 65504)" : "");
}

/* ---- The encoding, as the message in table.proto. ---- */

enum { DEFINITION_VERSION = 1 };

/* Each field of the message that is a plain copy, with its place in corf_table_options. The
 * optimizer's settings have a list of their own. */
#define FIELDS(FIELD)                                                                              \
    FIELD(dim, dim)                                                                                \
    FIELD(seed, seed)                                                                              \
    FIELD(reduce, reduce)                                                                          \
    FIELD(optimizer, optimizer.kind)                                                               \
    FIELD(init, init.kind)                                                                         \
    FIELD(init_a, init.a)                                                                          \
    FIELD(init_b, init.b)                                                                          \
    FIELD(schedule, schedule.kind)                                                                 \
    FIELD(staircase, schedule.staircase)                                                           \
    FIELD(schedule_rate, schedule.rate)                                                            \
    FIELD(schedule_steps, schedule.steps)                                                          \
    FIELD(warmup_steps, schedule.warmup_steps)                                                     \
    FIELD(admit_after, admit_after)                                                                \
    FIELD(admit_probability, admit_probability)                                                    \
    FIELD(evict_after, evict_after)                                                                \
    FIELD(max_rows, max_rows)                                                                      \
    FIELD(clicks, clicks)                                                                          \
    FIELD(dtype, dtype)

size_t table_spec_encode(const table_spec *spec, uint8_t bytes[TABLE_SPEC_MAX_ENCODED])
{
    Wire__TableDefinition message = WIRE__TABLE_DEFINITION__INIT;
    message.version = DEFINITION_VERSION;
    message.name = (ProtobufCBinaryData){strlen(spec->name), (uint8_t *)spec->name};
    message.dense = spec->dense;
    message.n_shape = spec->options.axes;
    message.shape = (uint64_t *)spec->options.shape;
#define TO_MESSAGE(field, option) message.field = spec->options.option;
#define SETTING_TO_MESSAGE(field, range) TO_MESSAGE(field, optimizer.field)
    FIELDS(TO_MESSAGE)
    EACH_OPTIMIZER_SETTING(SETTING_TO_MESSAGE)
    return wire__table_definition__pack(&message, bytes);
}

static corf_status read_message(table_spec *spec, const Wire__TableDefinition *message)
{
    if (message->version != DEFINITION_VERSION || message->base.n_unknown_fields > 0)
        return fail(CORF_INVALID, "a table's definition is malformed or from a newer Corf");
    char name[CORF_MAX_NAME + 1] = "";
    if (message->name.len == 0 || message->name.len > CORF_MAX_NAME ||
        memchr(message->name.data, '\0', message->name.len) || message->n_shape > CORF_MAX_AXES)
        return fail(CORF_INVALID, "a table's definition has a malformed name or shape");
    memcpy(name, message->name.data, message->name.len);

    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.axes = (uint32_t)message->n_shape;
    for (size_t axis = 0; axis < message->n_shape; axis++)
        options.shape[axis] = message->shape[axis];
#define FROM_MESSAGE(field, option) options.option = message->field;
#define SETTING_FROM_MESSAGE(field, range) FROM_MESSAGE(field, optimizer.field)
    FIELDS(FROM_MESSAGE)
    EACH_OPTIMIZER_SETTING(SETTING_FROM_MESSAGE)
    return table_spec_make(spec, name, message->dense, &options);
}

corf_status table_spec_decode(table_spec *spec, const uint8_t *bytes, size_t size)
{
    Wire__TableDefinition *message =
        size <= TABLE_SPEC_MAX_ENCODED ? wire__table_definition__unpack(NULL, size, bytes) : NULL;
    if (!message)
        return fail(CORF_INVALID, "a table's definition is malformed");
    corf_status status = read_message(spec, message);
    wire__table_definition__free_unpacked(message, NULL);
    return status;
}
