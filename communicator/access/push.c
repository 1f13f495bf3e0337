#include "communicator/access/push.h"

#include <math.h>

#include "common/numeric/rows.h"
#include "common/table/optimizer_spec.h"
#include "communicator/access/assign.h"
#include "communicator/access/lookup.h"
#include "communicator/access/named_table.h"

/* Adds the input's write to the group, which has room for it, unless it has no keys. */
static corf_status add_write(write_group *group, corf_table *handle, write_input input)
{
    table *target = handle->table;
    double rate = handle->lr;
    double factor;
    TRY(corf_schedule_factor(&handle->schedule, core_global_step(handle->core), &factor));
    if (!rate_is_valid(rate * factor))
        return fail(CORF_INVALID,
                    "table '%s': the learning rate times its schedule is %g, which is beyond "
                    "float32, so nothing was written",
                    target->remote.spec.name, rate * factor);
    write_op *write;
    TRY(write_input_convert(input, target, handle->training->mode, &write));
    if (input.keys.count == 0) {
        operation_free(&write->op);
        return CORF_OK;
    }
    write->rate = rate;
    write->lr = rate * factor;
    group->items[group->count++] = write;
    return CORF_OK;
}

static void free_writes(write_group group)
{
    EACH (write, &group)
        if (*write != NULL)
            operation_free(&(*write)->op);
}

/* Takes the writes, even if it fails. */
static corf_status push_writes(training *work, write_group group)
{
    if (group.count == 0)
        return CORF_OK;
    EACH (write, &group)
        if ((*write)->is_large || (*write)->lr >= LARGE_FLOAT)
            table_note_risky_push(table_of(&(*write)->op));
    waiter waiting = wait_for(work->core, "room in the queue of pushes");
    corf_status status = work->mode->push(&waiting, work->tables, group);
    /* GEO may fail after it has applied some. */
    bool has_pushed = group.items[0] == NULL;
    free_writes(group);
    if (!has_pushed)
        return status;
    step_note_push(&work->core->step);
    return training_count_change(work, status);
}

static corf_status push_one(corf_table *handle, write_input input)
{
    write_op *write;
    write_group group = {&write, 0};
    TRY(add_write(&group, handle, input));
    return push_writes(handle->training, group);
}

static corf_status add_lookup(write_group *group, const corf_lookup *lookup, const mode *mode,
                              waiter *waiting)
{
    corf_table *handle = lookup->table;
    TRY(lookup_check_table(lookup, waiting->core, "push"));
    TRY(named_table_follow(handle, waiting));
    TRY(named_table_await_values(handle->table, mode, waiting));
    TRY(lookup_check_layout(lookup, handle_spec(handle)));
    return add_write(group, handle,
                     (write_input){WIRE__WRITE__KIND__PUSH, lookup_keys(lookup), lookup->gradients,
                                   lookup->row_stride,
                                   lookup_has_bags(lookup) ? &lookup->bags : NULL});
}

corf_status push_tables(training *work, const corf_lookup *lookups, size_t count)
{
    TRY(core_enter(work->core));
    buffer *memory = buffer_take(work->core->out.pool, count * sizeof(write_op *));
    if (memory == NULL)
        return core_leave(work->core, fail_no_memory());
    write_group group = {(write_op **)memory->data, 0};
    waiter waiting = wait_for(work->core, "a table's first values");
    corf_status status = CORF_OK;
    for (size_t i = 0; status == CORF_OK && i < count; i++)
        status = add_lookup(&group, &lookups[i], work->mode, &waiting);
    if (status == CORF_OK)
        status = push_writes(work, group);
    else
        free_writes(group);
    buffer_drop(memory);
    return core_leave(work->core, status);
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
        return core_leave(handle->core, push_one(handle, input));
    return leave_after_change(handle, assign_input(handle->table, handle->training->mode, input));
}

corf_status corf_push_sparse(corf_table *table, const uint64_t *keys, size_t count,
                             const float *gradients)
{
    return write_call(table, false, __func__,
                      write_input_of(WIRE__WRITE__KIND__PUSH, keys, count, gradients));
}

corf_status corf_push_dense(corf_table *table, const float *gradients, size_t count)
{
    return write_call(table, true, __func__,
                      write_input_of(WIRE__WRITE__KIND__PUSH, NULL, count, gradients));
}

corf_status corf_push_clicks(corf_table *table, const uint64_t *keys, size_t count,
                             const float *counts)
{
    return write_call(table, false, __func__,
                      write_input_of(WIRE__WRITE__KIND__CLICKS, keys, count, counts));
}

corf_status corf_assign_sparse(corf_table *table, const uint64_t *keys, size_t count,
                               const float *values, bool if_absent)
{
    Wire__Write__Kind kind =
        if_absent ? WIRE__WRITE__KIND__ASSIGN_IF_ABSENT : WIRE__WRITE__KIND__ASSIGN;
    return write_call(table, false, __func__, write_input_of(kind, keys, count, values));
}

corf_status corf_assign_dense(corf_table *table, const float *values, size_t count)
{
    return write_call(table, true, __func__,
                      write_input_of(WIRE__WRITE__KIND__ASSIGN, NULL, count, values));
}

corf_status corf_remove(corf_table *table, const uint64_t *keys, size_t count)
{
    return write_call(table, false, __func__,
                      write_input_of(WIRE__WRITE__KIND__REMOVE, keys, count, NULL));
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
    return named_table_count_rows(target, &waiting, input.keys.count);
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
    write_input input = write_input_of(kinds[form][if_absent], keys, count, rows);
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
