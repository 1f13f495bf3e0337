#include "communicator/access/assign.h"

/* Takes the write. */
static corf_status write_through(waiter *waiting, table *target, write_op *write)
{
    write_queue *writes = &target->set->writes;
    if (wait_was_rolled_back(waiting)) {
        operation_free(&write->op);
        return core_fail_rolled_back(waiting->core);
    }
    look_ahead_note_write(&target->ahead);
    write_queue_send(writes, &target->queue, write);
    TRY(write_queue_await_only(writes, waiting, writes->last_serial));
    TRY(wait_check_rollback(waiting));
    return failures_report(&waiting->core->failures, FAILED_WRITE);
}

corf_status assign_write(waiter *waiting, const mode *mode, write_op *write)
{
    ASSERT(!write_is_update(write));
    table *target = table_of(&write->op);
    if (mode->send_queued != NULL)
        mode->send_queued(target);
    corf_status status = mode->before_assign ? mode->before_assign(waiting, target) : CORF_OK;
    if (status != CORF_OK) {
        operation_free(&write->op);
        return status;
    }
    plan *keys = plan_hold(write->op.plan);
    Wire__Write__Kind kind = write->header.kind;
    status = write_through(waiting, target, write);
    router_note_flush(target->set->router);
    if (mode->after_assign != NULL)
        mode->after_assign(target, keys, kind, status == CORF_OK);
    plan_drop(keys);
    return status;
}

corf_status assign_input(table *target, const mode *mode, write_input input)
{
    waiter waiting = wait_for(target->set->core, "a write");
    write_op *write;
    TRY(write_input_convert(input, target, mode, &write));
    return assign_write(&waiting, mode, write);
}
