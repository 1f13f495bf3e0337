#include "communicator/training/training.h"

corf_status training_flush(training *self, waiter *waiting)
{
    table_set *tables = self->tables;
    uint64_t pushes = self->core->step.push_count;
    if (self->mode->flush != NULL)
        TRY(self->mode->flush(waiting, tables));
    TRY(write_queue_await(&tables->writes, waiting, tables->writes.last_serial));
    router_note_flush(tables->router);
    self->flushed_pushes = pushes;
    TRY(table_set_await_overflows(tables, waiting));
    TRY(peers_flush(self->peers, waiting));
    TRY(failures_report(&self->core->failures, LOST_WORK));
    return failures_report(&self->core->failures, FAILED_WRITE);
}

bool training_needs_flush(const training *self)
{
    return self->tables->writes.oldest != NULL || peers_need_flush(self->peers) ||
           (mode_trains_locally(self->mode) && self->core->step.push_count > self->flushed_pushes);
}

corf_status training_await_checkpoint(training *self, waiter *waiting, uint64_t changes,
                                      uint64_t *number)
{
    session *session = &self->core->session;
    session_beat(session, core_now(self->core)); /* The checkpoint then counts the last steps. */
    session_forget_why(session);
    for (uint64_t serial = 0;;) {
        const rpc_call *answer;
        TRY(control_call(waiting, &REQUEST(CHECKPOINT, checkpoint, serial), &answer));
        TRY(wait_check_rollback(waiting));
        if (answer->result == WIRE__ANSWER__RESULT__READY) {
            self->saved_changes = MAX(self->saved_changes, changes);
            *number = answer->value;
            return CORF_OK;
        }
        serial = answer->value;
        TRY(reword_timeout(wait_before_retry(waiting),
                           "timed out after %.3g s waiting for %s; it goes on being taken",
                           to_seconds(waiting->deadline - waiting->began),
                           session->waiting_for[0] ? session->waiting_for : "a checkpoint"));
    }
}

corf_status training_checkpoint(training *self, waiter *waiting, uint64_t *number)
{
    uint64_t changes = self->changes;
    TRY(training_flush(self, waiting));
    return training_await_checkpoint(self, waiting, changes, number);
}

corf_status training_count_change(training *self, corf_status status)
{
    ASSERT_LOCKED(self->core);
    if (self->core->step.in_loop)
        return status == CORF_ROLLED_BACK ? CORF_OK : status;
    self->changes += status != CORF_ROLLED_BACK;
    return status;
}

void training_roll_back(training *self, bool has_had_loops)
{
    comm_core *core = self->core;
    const char *loss = NULL;
    ASSERT(self->saved_changes <= self->changes);
    if (self->changes > self->saved_changes)
        loss = "what this process has written since then, outside a batch loop, is undone";
    else if (core->session.view.batches_lost > core->rollbacks && has_had_loops)
        loss = "batches of a loop that has ended are undone, because its checkpoint had failed";
    if (loss != NULL)
        failures_keep(&core->failures, LOST_WORK,
                      fail(CORF_ROLLED_BACK,
                           "the job has lost a server and gone back to its last checkpoint; %s",
                           loss));
    self->saved_changes = self->changes;
    core_follow_rollback(core);
    table_set_roll_back(self->tables);
}
