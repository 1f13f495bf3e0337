#include "communicator/access/write_input.h"

#include <inttypes.h>
#include <math.h>

#include "common/numeric/rows.h"

static corf_status fail_not_finite(const write_op *write, write_input input)
{
    const char *name = write->op.table->spec.name;
    size_t width = write->op.width;
    size_t total = input.keys == NULL ? input.count : input.count * width;
    size_t at = floats_find_nonfinite(input.values, total);
    if (at == total)
        return fail(
            CORF_INVALID,
            "table '%s': the values of a repeated key sum to an infinity, so nothing was written",
            name);
    const char *what = isnan(input.values[at]) ? "NaN" : "infinite";
    if (input.keys == NULL)
        return fail(CORF_INVALID, "table '%s': value %zu is %s, so nothing was written", name, at,
                    what);
    return fail(CORF_INVALID,
                "table '%s': the value in row %zu (key %" PRIu64 "), column %zu is %s, so nothing "
                "was written",
                name, at / width, input.keys[at / width], at % width, what);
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
        size_t count = MIN(width, input.count - block * width);
        const float *from = input.values + block * width;
        dense_copy(&op->table->spec, to, from, count);
        memset(to + count, 0, (width - count) * sizeof(float));
        TRY(check_sums(write, from, count, input));
    }
    return CORF_OK;
}

static corf_status fill_rows(write_op *write, write_input input)
{
    const operation *op = &write->op;
    size_t width = op->width;
    float *rows = operation_values(op);
    if (write_input_is_summed(input)) {
        /* A NaN or an infinity survives the sum, which is smaller to search than the input. */
        memset(rows, 0, op->values.size);
        rows_accumulate(rows, input.values, op->plan->places, input.count, op->width);
        return check_sums(write, rows, op->plan->distinct * width, input);
    }
    if (floats_find_nonfinite(input.values, input.count * width) < input.count * width)
        return fail_not_finite(write, input);
    for (size_t i = 0; i < input.count; i++)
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
    if (write->op.width == 0 || input.count == 0)
        return CORF_OK;
    if (input.values == NULL)
        return fail(CORF_INVALID, "table '%s': the values are NULL", write->op.table->spec.name);
    TRY(input.keys == NULL ? fill_blocks(write, input) : fill_rows(write, input));
    return mode_trains_locally(mode) ? CORF_OK : check_fits_wire_type(&write->op);
}

corf_status write_input_convert(write_input input, table *target, const mode *mode,
                                write_op **result)
{
    comm_core *core = target->set->core;
    plan *keys;
    TRY(target->remote.spec.dense && input.keys != NULL
            ? table_plan_blocks(target, input.keys, input.count, &keys)
            : table_plan(target, input.keys, input.count, &keys));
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
