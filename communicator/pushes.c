/* The calls that write. Checking, finding distinct keys and summing happen on the caller's thread,
 * without the lock. */
#include <inttypes.h>
#include <math.h>

#include "common/rows.h"
#include "communicator/mode.h"

/* What a call was given. */
typedef struct input {
    const uint64_t *keys;
    size_t count;
    const float *values;
    Wire__Write__Kind kind;
} input;

static bool is_summed(Wire__Write__Kind kind)
{
    return kind == WIRE__WRITE__KIND__PUSH || kind == WIRE__WRITE__KIND__CLICKS;
}

static corf_status not_finite(const operation *write, input given)
{
    const table_spec *spec = &write->table->spec;
    size_t total = spec->dense ? given.count : given.count * write->width;
    size_t at = floats_find_nonfinite(given.values, total);
    if (at == total)
        return fail(CORF_INVALID,
                    "table '%s': the values of a repeated key sum to an infinity, "
                    "so nothing was written",
                    spec->name);
    const char *what = isnan(given.values[at]) ? "NaN" : "infinite";
    if (spec->dense)
        return fail(CORF_INVALID, "table '%s': value %zu is %s, so nothing was written", spec->name,
                    at, what);
    return fail(CORF_INVALID,
                "table '%s': the value in row %zu (key %" PRIu64 "), column %zu is %s, so nothing "
                "was written",
                spec->name, at / write->width, given.keys[at / write->width], at % write->width,
                what);
}

static corf_status fill_blocks(operation *write, input given)
{
    size_t width = write->width;
    for (size_t block = 0; block < write->plan->count; block++) {
        float *to = operation_values(write) + write->plan->places[block] * width;
        size_t count = MIN(width, given.count - block * width);
        memcpy(to, given.values + block * width, count * sizeof(float));
        memset(to + count, 0, (width - count) * sizeof(float));
        if (floats_find_nonfinite(to, count) < count)
            return not_finite(write, given);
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
        return floats_find_nonfinite(rows, total) < total ? not_finite(write, given) : CORF_OK;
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
    return write->table->spec.dense ? fill_blocks(write, given) : fill_rows(write, given);
}

static corf_status prepare(corf_comm *comm, table *of, input given, operation **made)
{
    plan *keys;
    TRY(table_plan(comm, of, given.keys, given.count, &keys));
    pthread_mutex_unlock(&comm->lock);
    operation *write = NULL;
    corf_status status = operation_new_write(comm, of, keys, given.kind, &write);
    plan_drop(keys);
    if (status == CORF_OK)
        status = fill(write, given);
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
    operation *write;
    TRY(prepare(comm, handle->table, given, &write));
    if (given.count == 0) {
        operation_free(write);
        return CORF_OK;
    }
    write->rate = handle->lr;
    write->write.lr = handle->lr * factor;
    waiter waiting = wait_for(comm, "room in the queue of pushes");
    corf_status status = comm->mode->push(&waiting, write);
    if (status != CORF_OK) {
        operation_free(write);
        return status;
    }
    comm->step.pushed = true;
    comm->pushes++;
    return CORF_OK;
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
    bool resets = keys != NULL && write->write.kind != WIRE__WRITE__KIND__ASSIGN_IF_ABSENT;
    status = writes_perform(waiting, write);
    comm->flushes++;
    if (rules->after_assign != NULL)
        rules->after_assign(of, keys, resets);
    plan_drop(keys);
    return status;
}

static corf_status assign(corf_comm *comm, table *of, input given)
{
    operation *write;
    TRY(prepare(comm, of, given, &write));
    waiter waiting = wait_for(comm, "a write");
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
    return comm_leave(comm, is_summed(given.kind) ? push(handle, given)
                                                  : assign(comm, handle->table, given));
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
    return perform(&waiting, write);
}

corf_status corf_shrink(corf_table *table, double decay, double min_score)
{
    TRY(table_enter(table, false, __func__));
    return comm_leave(table->comm, shrink(table->comm, table->table, decay, min_score));
}
