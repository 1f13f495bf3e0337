/* Asking for a checkpoint, and saying how the next job is to take it up. */
#include "communicator/comm.h"

static corf_status explain_timeout(const waiter *waiting)
{
    const session *talk = &waiting->comm->talk;
    return fail(CORF_TIMEOUT, "timed out after %.3g s waiting for %s; it goes on being taken",
                to_seconds(waiting->deadline - waiting->began),
                talk->waiting_for[0] != '\0' ? talk->waiting_for : "a checkpoint");
}

corf_status checkpoint_await(waiter *waiting, uint64_t *number)
{
    corf_comm *comm = waiting->comm;
    uint64_t changes = comm->plain_changes;
    TRY(comm_flush(waiting));
    session_beat(&comm->talk, comm_now(comm)); /* so that it has this trainer's last steps */
    comm->talk.waiting_for[0] = '\0';
    for (uint64_t ticket = 0;;) {
        const call *answer;
        TRY(comm_call(waiting, &REQUEST(CHECKPOINT, checkpoint, ticket), (slice){0}, &answer));
        if (wait_was_rolled_back(waiting))
            return rollback_announce(comm);
        if (answer->verdict == WIRE__ANSWER__VERDICT__READY) {
            comm->plain_saved = MAX(comm->plain_saved, changes);
            *number = answer->value;
            return CORF_OK;
        }
        ticket = answer->value;
        corf_status status = wait_a_moment(waiting);
        TRY(status == CORF_TIMEOUT ? explain_timeout(waiting) : status);
    }
}

corf_status corf_checkpoint(corf_comm *comm, uint64_t *number)
{
    REQUIRE(comm);
    TRY(comm_enter(comm));
    waiter waiting = wait_for(comm, "a checkpoint");
    return comm_leave(comm, checkpoint_await(&waiting, number != NULL ? number : &(uint64_t){0}));
}

/* Within a loop there is nothing to say: the epoch that the trainer leaves is unfinished, or others
 * finish it. The lane of leases is otherwise idle, and the farewell follows on the same connection.
 */
corf_status corf_interrupt_run(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_check_process(comm));
    pthread_mutex_lock(&comm->lock);
    Wire__Batches message = WIRE__BATCHES__INIT;
    message.action = WIRE__BATCHES__ACTION__CLOSE;
    message.interrupts_run = true;
    bool is_between_loops = comm->loop_count > 0 && comm->loop == NULL;
    return comm_leave(comm, is_between_loops && comm_check_running(comm) == CORF_OK
                                ? lane_ask(comm, LANE_LEASE, &REQUEST(BATCHES, batches, &message))
                                : CORF_OK);
}
