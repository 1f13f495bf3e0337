#include "communicator/access/write_input.h"

#include <inttypes.h>
#include <math.h>

#include "common/numeric/bags.h"
#include "common/numeric/rows.h"

static size_t row_stride(write_input input, size_t width)
{
    return input.row_stride != 0 ? input.row_stride : width;
}

static corf_status fail_not_finite(const write_op *write, write_input input)
{
    bool is_whole = input.keys.items == NULL;
    size_t width = is_whole ? input.keys.count : write->op.width;
    size_t rows = is_whole ? 1 : input.bags != NULL ? input.bags->count : input.keys.count;
    const char *name = write->op.table->spec.name;
    for (size_t row = 0; row < rows; row++) {
        const float *values = input.values + row * row_stride(input, width);
        size_t at = floats_find_nonfinite(values, width);
        if (at == width)
            continue;
        const char *what = isnan(values[at]) ? "NaN" : "infinite";
        if (is_whole)
            return fail(CORF_INVALID, "table '%s': value %zu is %s, so nothing was written", name,
                        at, what);
        if (input.bags != NULL)
            return fail(
                CORF_INVALID,
                "table '%s': the value in bag %zu, column %zu is %s, so nothing was written", name,
                row, at, what);
        return fail(CORF_INVALID,
                    "table '%s': the value in row %zu (key %" PRIu64 "), column %zu is %s, so "
                    "nothing was written",
                    name, row, input.keys.items[row * input.keys.stride], at, what);
    }
    return fail(
        CORF_INVALID,
        "table '%s': the values of a repeated key sum to an infinity, so nothing was written",
        name);
}

static corf_status check_sums(write_op *write, const float *sums, size_t count, write_input input)
{
    if (floats_find_large(sums, count) == count)
        return CORF_OK;
    write->is_large = true;
    return floats_find_nonfinite(sums, count) < count ? fail_not_finite(write, input) : CORF_OK;
}

static corf_status fill_blocks(write_op *write, write_input input)
{
    const operation *op = &write->op;
    size_t width = op->width;
    for (size_t block = 0; block < op->plan->count; block++) {
        float *to = operation_values(op) + op->plan->places[block] * width;
        size_t count = MIN(width, input.keys.count - block * width);
        const float *from = input.values + block * width;
        dense_copy(&op->table->spec, to, from, count);
        memset(to + count, 0, (width - count) * sizeof(float));
        TRY(check_sums(write, from, count, input));
    }
    return CORF_OK;
}

static void sum_rows(const operation *op, write_input input)
{
    float *sums = memset(operation_values(op), 0, op->values.size);
    size_t stride = row_stride(input, op->width);
    const corf_bags *bags = input.bags;
    if (bags == NULL) {
        rows_accumulate_strided(sums, input.values, stride, op->plan->places, input.keys.count,
                                op->width);
        return;
    }
    bag_terms terms = {NULL, op->width, op->plan->places, bags->weights};
    for (size_t bag = 0; bag < bags->count; bag++)
        bag_spread(sums, input.values + bag * stride, &terms, bags->offsets[bag],
                   bags->offsets[bag + 1]);
}

static corf_status fill_rows(write_op *write, write_input input)
{
    const operation *op = &write->op;
    size_t width = op->width;
    size_t count = input.keys.count;
    float *rows = operation_values(op);
    if (write_input_is_summed(input)) {
        /* A NaN or an infinity survives the sum, which is smaller to search than the input. */
        sum_rows(op, input);
        return check_sums(write, rows, op->plan->distinct * width, input);
    }
    if (floats_find_nonfinite(input.values, count * width) < count * width)
        return fail_not_finite(write, input);
    TRY(table_spec_check_range(&op->table->spec, input.keys.items, input.values, count, width));
    for (size_t i = 0; i < count; i++)
        memcpy(rows + op->plan->places[i] * width, input.values + i * width, width * sizeof(float));
    return CORF_OK;
}

static corf_status check_fits_wire_type(const operation *op)
{
    const table_spec *spec = &op->table->spec;
    size_t count = op->values.size / sizeof(float);
    size_t at = halves_find_overflow(operation_values(op), count, op->type);
    if (at == count)
        return CORF_OK;
    char where[VALUE_PLACE_SIZE];
    table_spec_describe_value(spec, op->plan->keys[at / op->width], at % op->width, where);
    return fail(CORF_INVALID,
                "table '%s': the gradient of %s is %g, too large for the wire type %s, so nothing "
                "was written",
                spec->name, where, operation_values(op)[at], wire_type_name(op->type));
}

static corf_status fill(write_op *write, write_input input, const mode *mode)
{
    ASSERT_UNLOCKED(table_of(&write->op)->set->core);
    if (write->op.width == 0 || input.keys.count == 0)
        return CORF_OK;
    if (input.values == NULL)
        return fail(CORF_INVALID, "table '%s': the values are NULL", write->op.table->spec.name);
    TRY(input.keys.items == NULL ? fill_blocks(write, input) : fill_rows(write, input));
    return mode_trains_locally(mode) ? CORF_OK : check_fits_wire_type(&write->op);
}

corf_status write_input_convert(write_input input, table *target, const mode *mode,
                                write_op **result)
{
    comm_core *core = target->set->core;
    plan *keys;
    TRY(target->remote.spec.dense && input.keys.items != NULL
            ? table_plan_blocks(target, input.keys.items, input.keys.count, &keys)
            : table_plan(target, input.keys, &keys));
    lock_release(&core->lock);
    *result = NULL;
    corf_status status =
        write_new(&target->remote, &target->cache.mirror, keys, input.kind, result);
    plan_drop(keys);
    if (status == CORF_OK)
        status = fill(*result, input, mode);
    lock_acquire(&core->lock);
    if (status == CORF_OK)
        status = core_check_running(core);
    if (status != CORF_OK && *result != NULL)
        operation_free(&(*result)->op);
    return status;
}
