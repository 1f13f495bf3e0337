#include "common/table_spec.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "common/hash.h"
#include "common/optimizer_spec.h"
#include "common/schedule.h"
#include "common/sized.h"
#include "common/vector.h"

corf_init corf_zeros(void)
{
    return (corf_init){.kind = CORF_ZEROS};
}

corf_init corf_constant(double value)
{
    return (corf_init){.kind = CORF_CONSTANT, .a = value};
}

corf_init corf_uniform(double low, double high)
{
    return (corf_init){.kind = CORF_UNIFORM, .a = low, .b = high};
}

corf_init corf_normal(double mean, double std)
{
    return (corf_init){.kind = CORF_NORMAL, .a = mean, .b = std};
}

corf_init corf_values(const float *values)
{
    return (corf_init){.kind = CORF_VALUES, .values = values};
}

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
    return sized_take(copy, offsetof(corf_table_options, reserved), options,
                      "CORF_TABLE_OPTIONS_INIT");
}

static corf_status complete_init(corf_init *init, bool dense)
{
    if ((unsigned)init->kind > CORF_VALUES)
        return fail(CORF_INVALID, "init.kind %d is unknown", (int)init->kind);
    if (init->kind == CORF_VALUES && !dense)
        return fail(CORF_INVALID, "init from an array is for dense tables; assign sparse rows");
    bool random = init->kind == CORF_UNIFORM || init->kind == CORF_NORMAL;
    if ((init->a != 0 && !random && init->kind != CORF_CONSTANT) || (init->b != 0 && !random))
        return fail(CORF_INVALID, "init.a or init.b is set, but init.kind does not use it");
    if (init->reserved[0] != 0 || init->reserved[1] != 0)
        return fail(CORF_INVALID, "init.reserved must be 0");
    /* No normal draw is as far as 8 deviations from the mean. */
    double reach = fabs(init->a) + fabs(init->b) * (init->kind == CORF_NORMAL ? 8 : 1);
    if (!(reach <= FLT_MAX))
        return fail(CORF_INVALID, "init with %g and %g would not give finite float32 values",
                    init->a, init->b);
    if (init->kind == CORF_UNIFORM && init->a > init->b)
        return fail(CORF_INVALID, "init is uniform from %g up to %g, which is lower", init->a,
                    init->b);
    if (init->kind == CORF_NORMAL && init->b < 0)
        return fail(CORF_INVALID, "init has a negative standard deviation, %g", init->b);
    init->values = NULL;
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

static corf_status complete(table_spec *spec, const corf_table_options *given)
{
    corf_table_options *options = &spec->options;
    TRY(table_options_take(options, given));
    if (options->seed == CORF_SEED_FROM_NAME)
        options->seed = XXH3_64bits(spec->name, strlen(spec->name));
    TRY(spec->dense ? complete_dense(spec) : complete_sparse(options));
    for (uint32_t axis = options->axes; axis < CORF_MAX_AXES; axis++)
        options->shape[axis] = 0;
    if ((unsigned)options->reduce > CORF_REDUCE_SUM)
        return fail(CORF_INVALID, "reduce %d is unknown", (int)options->reduce);
    TRY(optimizer_check(&options->optimizer, spec->dense));
    TRY(complete_init(&options->init, spec->dense));
    return schedule_check(&options->schedule);
}

corf_status table_spec_make(table_spec *spec, const char *name, bool dense,
                            const corf_table_options *options)
{
    TRY(check_name(name));
    table_spec made = {.dense = dense};
    memcpy(made.name, name, strlen(name) + 1);
    corf_status status = complete(&made, options);
    if (status != CORF_OK)
        return fail_within(status, "table \"%s\"", name);
    *spec = made;
    return CORF_OK;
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
    return optimizer_state_floats(&spec->options.optimizer, spec->options.dim);
}

size_t table_spec_row_bytes(const table_spec *spec)
{
    size_t counts = spec->options.clicks ? 2 : 0;
    return (spec->options.dim + table_spec_state_floats(spec) + counts) * sizeof(float);
}
