/* The calls that write. Checking, finding distinct keys and summing happen on the caller's thread,
 * without the lock. */
#include <inttypes.h>
#include <math.h>

#include "common/optimizer_spec.h"
#include "common/rows.h"
#include "communicator/geo_copy.h"
#include "communicator/mode.h"

/* What a call was given. */
typedef struct input {
    const uint64_t *keys;
    size_t count;
    const float *values;
    Wire__Write__Kind kind;
} input; /* with `keys`, a dense table is given as rows too */

static bool is_summed(Wire__Write__Kind kind)
{
    return kind == WIRE__WRITE__KIND__PUSH || kind == WIRE__WRITE__KIND__CLICKS;
}

static corf_status not_finite(const operation *write, input given)
{
    const table_spec *spec = &write->table->spec;
    size_t total = given.keys == NULL ? given.count : given.count * write->width;
    size_t at = floats_find_nonfinite(given.values, total);
    if (at == total)
        return fail(CORF_INVALID,
                    "table '%s': the values of a repeated key sum to an infinity, "
                    "so nothing was written",
                    spec->name);
    const char *what = isnan(given.values[at]) ? "NaN" : "infinite";
    if (given.keys == NULL)
        return fail(CORF_INVALID, "table '%s': value %zu is %s, so nothing was written", spec->name,
                    at, what);
    return fail(CORF_INVALID,
                "table '%s': the value in row %zu (key %" PRIu64 "), column %zu is %s, so nothing "
                "was written",
                spec->name, at / write->width, given.keys[at / write->width], at % write->width,
                what);
}

static corf_status check_sums(operation *write, const float *values, size_t count, input given)
{
    if (floats_find_large(values, count) == count)
        return CORF_OK;
    write->is_large = true;
    return floats_find_nonfinite(values, count) < count ? not_finite(write, given) : CORF_OK;
}

static corf_status fill_blocks(operation *write, input given)
{
    size_t width = write->width;
    for (size_t block = 0; block < write->plan->count; block++) {
        float *to = operation_values(write) + write->plan->places[block] * width;
        size_t count = MIN(width, given.count - block * width);
        const float *from = given.values + block * width;
        copy_of_table(write->table, to, from, count);
        memset(to + count, 0, (width - count) * sizeof(float));
        TRY(check_sums(write, from, count, given));
    }
    return CORF_OK;
}

static corf_status fill_rows(operation *write, input given)
{
    size_t width = write->width;
    float *rows = operation_values(write);
    if (is_summed(given.kind)) {
        /* A NaN or an infinity survives the sum, which is smaller to search. */
        size_t total = write->plan->distinct * width;
        memset(rows, 0, write->values.size);
        rows_accumulate(rows, given.values, write->plan->places, given.count, write->width);
        return check_sums(write, rows, total, given);
    }
    if (floats_find_nonfinite(given.values, given.count * width) < given.count * width)
        return not_finite(write, given);
    for (size_t i = 0; i < given.count; i++)
        memcpy(rows + write->plan->places[i] * width, given.values + i * width,
               width * sizeof(float));
    return CORF_OK;
}

static corf_status fill(operation *write, input given)
{
    if (write->width == 0 || given.count == 0)
        return CORF_OK;
    if (given.values == NULL)
        return fail(CORF_INVALID, "table '%s': the values are NULL", write->table->spec.name);
    return given.keys == NULL ? fill_blocks(write, given) : fill_rows(write, given);
}

static corf_status check_range(const operation *write)
{
    const table_spec *spec = &write->table->spec;
    size_t count = write->values.size / sizeof(float);
    size_t at = halves_find_overflow(operation_values(write), count, write->type);
    if (at == count)
        return CORF_OK;
    char where[VALUE_PLACE_SIZE];
    table_spec_describe_value(spec, write->plan->keys[at / write->width], at % write->width, where);
    return fail(CORF_INVALID,
                "table '%s': the gradient of %s is %g, too large for the wire type %s, so nothing "
                "was written",
                spec->name, where, operation_values(write)[at], wire_type_name(write->type));
}

static corf_status plan_some_blocks(corf_comm *comm, const table_spec *spec, input given,
                                    plan **made)
{
    uint64_t *keys = calloc(given.count + 1, sizeof *keys);
    corf_status status = keys != NULL ? CORF_OK : fail_no_memory();
    for (size_t i = 0; status == CORF_OK && i < given.count; i++) {
        keys[i] = spec->first_key + given.keys[i];
        if (given.keys[i] >= spec->blocks)
            status = fail(CORF_INVALID, "table '%s' has %" PRIu64 " blocks, and no block %" PRIu64,
                          spec->name, spec->blocks, given.keys[i]);
    }
    if (status == CORF_OK)
        status = plan_new(comm->out.pool, comm->partitions, keys, given.count, made);
    free(keys);
    return status;
}

static corf_status prepare(corf_comm *comm, table *of, input given, operation **made)
{
    plan *keys;
    TRY(of->spec.dense && given.keys != NULL
            ? plan_some_blocks(comm, &of->spec, given, &keys)
            : table_plan(comm, of, given.keys, given.count, &keys));
    pthread_mutex_unlock(&comm->lock);
    operation *write = NULL;
    corf_status status = operation_new_write(comm, of, keys, given.kind, &write);
    plan_drop(keys);
    if (status == CORF_OK)
        status = fill(write, given);
    if (status == CORF_OK && !comm->mode->has_copy)
        status = check_range(write);
    pthread_mutex_lock(&comm->lock);
    if (status == CORF_OK)
        status = comm_check_running(comm);
    if (status == CORF_OK)
        *made = write;
    else
        operation_free(write);
    return status;
}

static corf_status push(corf_table *handle, input given)
{
    corf_comm *comm = handle->comm;
    double factor;
    TRY(corf_schedule_factor(&handle->schedule, comm_global_step(comm), &factor));
    if (!rate_is_valid(handle->lr * factor))
        return fail(CORF_INVALID,
                    "table '%s': the learning rate times its schedule is %g, which is beyond "
                    "float32, so nothing was written",
                    handle->table->spec.name, handle->lr * factor);
    operation *write;
    TRY(prepare(comm, handle->table, given, &write));
    if (given.count == 0) {
        operation_free(write);
        return CORF_OK;
    }
    write->rate = handle->lr;
    write->write.lr = handle->lr * factor;
    if (write->is_large || write->write.lr >= LARGE_FLOAT)
        comm->may_overflow = write->table->may_overflow = true;
    waiter waiting = wait_for(comm, "room in the queue of pushes");
    corf_status status = comm->mode->push(&waiting, write);
    if (status != CORF_OK) {
        operation_free(write);
        return status;
    }
    comm->step.pushed = true;
    comm->pushes++;
    return rollback_end_change(comm, CORF_OK);
}

/* Takes the write. */
static corf_status perform(waiter *waiting, operation *write)
{
    corf_comm *comm = waiting->comm;
    const mode *rules = comm->mode;
    table *of = write->table;
    corf_status status = rules->before_assign ? rules->before_assign(waiting, of) : CORF_OK;
    if (status != CORF_OK) {
        operation_free(write);
        return status;
    }
    plan *keys = plan_hold(write->plan);
    bool resets = keys != NULL && write->write.kind != WIRE__WRITE__KIND__ASSIGN_IF_ABSENT &&
                  write->write.kind != WIRE__WRITE__KIND__ROWS_IF_ABSENT &&
                  write->write.kind != WIRE__WRITE__KIND__SET;
    status = writes_perform(waiting, write);
    comm->flushes++;
    if (rules->after_assign != NULL)
        rules->after_assign(of, keys, resets);
    plan_drop(keys);
    return status;
}

static corf_status assign(corf_comm *comm, table *of, input given)
{
    waiter waiting = wait_for(comm, "a write");
    operation *write;
    TRY(prepare(comm, of, given, &write));
    return perform(&waiting, write);
}

corf_status assign_blocks(corf_comm *comm, table *of, const float *values)
{
    return assign(comm, of, (input){NULL, of->spec.values, values, WIRE__WRITE__KIND__ASSIGN});
}

static corf_status write_call(corf_table *handle, bool dense, const char *function, input given)
{
    TRY(table_enter(handle, dense, function));
    corf_comm *comm = handle->comm;
    if (given.kind == WIRE__WRITE__KIND__CLICKS && table_check_clicks(handle->table) != CORF_OK)
        return comm_leave(comm, CORF_INVALID);
    return comm_leave(comm, is_summed(given.kind)
                                ? push(handle, given)
                                : rollback_end_change(comm, assign(comm, handle->table, given)));
}

corf_status corf_push_sparse(corf_table *table, const uint64_t *keys, size_t count,
                             const float *gradients)
{
    return write_call(table, false, __func__,
                      (input){keys, count, gradients, WIRE__WRITE__KIND__PUSH});
}

corf_status corf_push_dense(corf_table *table, const float *gradients, size_t count)
{
    return write_call(table, true, __func__,
                      (input){NULL, count, gradients, WIRE__WRITE__KIND__PUSH});
}

corf_status corf_push_clicks(corf_table *table, const uint64_t *keys, size_t count,
                             const float *counts)
{
    return write_call(table, false, __func__,
                      (input){keys, count, counts, WIRE__WRITE__KIND__CLICKS});
}

corf_status corf_assign_sparse(corf_table *table, const uint64_t *keys, size_t count,
                               const float *values, bool if_absent)
{
    Wire__Write__Kind kind =
        if_absent ? WIRE__WRITE__KIND__ASSIGN_IF_ABSENT : WIRE__WRITE__KIND__ASSIGN;
    return write_call(table, false, __func__, (input){keys, count, values, kind});
}

corf_status corf_assign_dense(corf_table *table, const float *values, size_t count)
{
    return write_call(table, true, __func__,
                      (input){NULL, count, values, WIRE__WRITE__KIND__ASSIGN});
}

corf_status corf_remove(corf_table *table, const uint64_t *keys, size_t count)
{
    return write_call(table, false, __func__,
                      (input){keys, count, NULL, WIRE__WRITE__KIND__REMOVE});
}

static corf_status set_rows(corf_table *handle, input given)
{
    corf_comm *comm = handle->comm;
    waiter waiting = wait_for(comm, "a write");
    size_t row_bytes = corf_table_row_size(handle);
    TRY(table_follow(&waiting, handle));
    table *of = handle->table;
    if (wire_writes_images(given.kind) && table_spec_row_bytes(&of->spec) != row_bytes)
        return fail(CORF_CONFLICT, "table '%s' has another optimizer now, and rows of another size",
                    of->spec.name);
    TRY(assign(comm, of, given));
    of->blocks_set += given.count;
    if (!of->awaits_values || of->blocks_set < of->spec.blocks)
        return CORF_OK;
    return table_declare_values(&waiting, of);
}

corf_status corf_set_rows(corf_table *table, const uint64_t *keys, size_t count, const void *rows,
                          corf_row_form form, bool if_absent)
{
    static const Wire__Write__Kind kinds[][2] = {
        [CORF_WHOLE_ROWS] = {WIRE__WRITE__KIND__ROWS, WIRE__WRITE__KIND__ROWS_IF_ABSENT},
        [CORF_VALUES_ONLY] = {WIRE__WRITE__KIND__ASSIGN, WIRE__WRITE__KIND__ASSIGN_IF_ABSENT},
        [CORF_VALUES_KEEPING_STATE] = {WIRE__WRITE__KIND__SET, WIRE__WRITE__KIND__ASSIGN_IF_ABSENT},
    };
    REQUIRE(table);
    if ((size_t)form >= COUNT_OF(kinds))
        return fail(CORF_INVALID, "%s: there is no form of rows %d", __func__, (int)form);
    if (count == 0)
        return CORF_OK;
    REQUIRE(keys);
    if (count > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "%s: %zu keys are over the limit of 2^28", __func__, count);
    corf_comm *comm = table->comm;
    TRY(comm_enter(comm));
    input given = {keys, count, rows, kinds[form][if_absent]};
    return comm_leave(comm, rollback_end_change(comm, set_rows(table, given)));
}

corf_status assign_rows(corf_comm *comm, table *of, const uint64_t *keys, size_t count,
                        const void *rows)
{
    return assign(comm, of, (input){keys, count, rows, WIRE__WRITE__KIND__ROWS});
}

static corf_status clear(corf_comm *comm, table *of)
{
    operation *write;
    TRY(operation_new_write(comm, of, NULL, WIRE__WRITE__KIND__CLEAR, &write));
    waiter waiting = wait_for(comm, "a table to be cleared");
    TRY(perform(&waiting, write));
    if (of->copy != NULL)
        geo_copy_reset(of->copy); /* it holds the optimizer's state */
    return CORF_OK;
}

corf_status corf_table_clear(corf_table *table)
{
    TRY(table_enter(table, corf_table_is_dense(table), __func__));
    corf_comm *comm = table->comm;
    return comm_leave(comm, rollback_end_change(comm, clear(comm, table->table)));
}

static corf_status shrink(corf_comm *comm, table *of, double decay, double min_score)
{
    TRY(table_check_clicks(of));
    if (!(decay >= 0 && decay <= 1) || !isfinite((float)min_score))
        return fail(CORF_INVALID,
                    "a shrink needs a decay from 0 to 1 and a finite score, not %g "
                    "and %g",
                    decay, min_score);
    operation *write;
    TRY(operation_new_write(comm, of, NULL, WIRE__WRITE__KIND__SHRINK, &write));
    write->write.decay = (float)decay;
    write->write.min_score = (float)min_score;
    waiter waiting = wait_for(comm, "a shrink");
    return rollback_end_change(comm, perform(&waiting, write));
}

corf_status corf_shrink(corf_table *table, double decay, double min_score)
{
    TRY(table_enter(table, false, __func__));
    return comm_leave(table->comm, shrink(table->comm, table->table, decay, min_score));
}
