/* The public calls that write to a table. The path of a push is:
 *
 *   write_input_convert()   makes a write of the distinct keys and their summed gradients
 *   the mode's push()       sends it, queues it for merging, or applies it to the local rows
 *   write_queue_send()      or write_queue_release(), later, keeps it until it is acknowledged
 *   router_send_write()     numbers it, and cuts it into an RPC for each shard
 *   link_submit()           puts each RPC's message, from write_encode(), in the outbox
 *   core_leave()            has the driver send the outbox
 */
#include <math.h>

#include "common/numeric/rows.h"
#include "common/table/optimizer_spec.h"
#include "communicator/access/assign.h"
#include "communicator/access/named_table.h"

static corf_status push(corf_table *handle, write_input input)
{
    comm_core *core = handle->core;
    const mode *mode = handle->training->mode;
    table *target = handle->table;
    double factor;
    TRY(corf_schedule_factor(&handle->schedule, core_global_step(core), &factor));
    if (!rate_is_valid(handle->lr * factor))
        return fail(CORF_INVALID,
                    "table '%s': the learning rate times its schedule is %g, which is beyond "
                    "float32, so nothing was written",
                    target->remote.spec.name, handle->lr * factor);
    write_op *write;
    TRY(write_input_convert(input, target, mode, &write));
    if (input.count == 0) {
        operation_free(&write->op);
        return CORF_OK;
    }
    write->rate = handle->lr;
    write->header.lr = handle->lr * factor;
    if (write->is_large || write->header.lr >= LARGE_FLOAT)
        table_note_risky_push(target);
    waiter waiting = wait_for(core, "room in the queue of pushes");
    corf_status status = mode->push(&waiting, target, write);
    if (status != CORF_OK) {
        operation_free(&write->op);
        return status;
    }
    step_note_push(&core->step);
    return training_count_change(handle->training, CORF_OK);
}

static corf_status leave_after_change(corf_table *handle, corf_status status)
{
    return core_leave(handle->core, training_count_change(handle->training, status));
}

static corf_status write_call(corf_table *handle, bool is_dense, const char *function,
                              write_input input)
{
    TRY(named_table_enter(handle, is_dense, function));
    if (input.kind == WIRE__WRITE__KIND__CLICKS && table_check_clicks(handle->table) != CORF_OK)
        return core_leave(handle->core, CORF_INVALID);
    if (write_input_is_summed(input))
        return core_leave(handle->core, push(handle, input));
    return leave_after_change(handle, assign_input(handle->table, handle->training->mode, input));
}

corf_status corf_push_sparse(corf_table *table, const uint64_t *keys, size_t count,
                             const float *gradients)
{
    return write_call(table, false, __func__,
                      (write_input){WIRE__WRITE__KIND__PUSH, keys, count, gradients});
}

corf_status corf_push_dense(corf_table *table, const float *gradients, size_t count)
{
    return write_call(table, true, __func__,
                      (write_input){WIRE__WRITE__KIND__PUSH, NULL, count, gradients});
}

corf_status corf_push_clicks(corf_table *table, const uint64_t *keys, size_t count,
                             const float *counts)
{
    return write_call(table, false, __func__,
                      (write_input){WIRE__WRITE__KIND__CLICKS, keys, count, counts});
}

corf_status corf_assign_sparse(corf_table *table, const uint64_t *keys, size_t count,
                               const float *values, bool if_absent)
{
    Wire__Write__Kind kind =
        if_absent ? WIRE__WRITE__KIND__ASSIGN_IF_ABSENT : WIRE__WRITE__KIND__ASSIGN;
    return write_call(table, false, __func__, (write_input){kind, keys, count, values});
}

corf_status corf_assign_dense(corf_table *table, const float *values, size_t count)
{
    return write_call(table, true, __func__,
                      (write_input){WIRE__WRITE__KIND__ASSIGN, NULL, count, values});
}

corf_status corf_remove(corf_table *table, const uint64_t *keys, size_t count)
{
    return write_call(table, false, __func__,
                      (write_input){WIRE__WRITE__KIND__REMOVE, keys, count, NULL});
}

static corf_status set_rows(corf_table *handle, write_input input)
{
    waiter waiting = wait_for(handle->core, "a write");
    size_t row_bytes = corf_table_row_size(handle);
    TRY(named_table_follow(handle, &waiting));
    table *target = handle->table;
    if (wire_writes_full_rows(input.kind) && corf_table_row_size(handle) != row_bytes)
        return fail(CORF_CONFLICT, "table '%s' has another optimizer now, and rows of another size",
                    target->remote.spec.name);
    TRY(assign_input(target, handle->training->mode, input));
    return named_table_count_rows(target, &waiting, input.count);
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
    TRY(core_enter(table->core));
    write_input input = {kinds[form][if_absent], keys, count, rows};
    return leave_after_change(table, set_rows(table, input));
}

/* Sends a write that has no keys to every partition, and leaves the call. */
static corf_status sweep(corf_table *handle, const char *what, Wire__Write__Kind kind, double decay,
                         double min_score)
{
    table *target = handle->table;
    write_op *write;
    corf_status status = write_new(&target->remote, &target->cache.mirror, NULL, kind, &write);
    if (status == CORF_OK) {
        write->header.decay = (float)decay;
        write->header.min_score = (float)min_score;
        waiter waiting = wait_for(handle->core, what);
        status = assign_write(&waiting, handle->training->mode, write);
    }
    return leave_after_change(handle, status);
}

corf_status corf_table_clear(corf_table *table)
{
    TRY(named_table_enter(table, corf_table_is_dense(table), __func__));
    return sweep(table, "a table to be cleared", WIRE__WRITE__KIND__CLEAR, 0, 0);
}

corf_status corf_shrink(corf_table *table, double decay, double min_score)
{
    TRY(named_table_enter(table, false, __func__));
    corf_status status = table_check_clicks(table->table);
    if (status == CORF_OK && !(decay >= 0 && decay <= 1 && isfinite((float)min_score)))
        status = fail(CORF_INVALID,
                      "a shrink needs a decay from 0 to 1 and a finite score, not %g and %g", decay,
                      min_score);
    if (status != CORF_OK)
        return core_leave(table->core, status);
    return sweep(table, "a shrink", WIRE__WRITE__KIND__SHRINK, decay, min_score);
}
