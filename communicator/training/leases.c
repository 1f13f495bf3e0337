/* Outside SYNC, batches are leased several at a time and reported without waiting, so that the
 * coordinator is off the path of a step. */
#include "communicator/loop.h"

/* A lease should last about this long: enough for a slow link, little to redo after a death. */
static const nanoseconds lease_time = 100 * MILLISECOND;
enum { MOST_WANTED = 64 };

static corf_status take_grant(corf_batches *loop, const call *answer)
{
    TRY(failure_raise(&answer->outcome));
    if (!list_room(&loop->leased, answer->batch_count))
        return fail_no_memory();
    for (size_t i = 0; i < answer->batch_count; i++)
        loop->leased.items[loop->leased.count++] = answer->batches[i];
    loop->last_grant = answer->batch_count;
    list_remove(&loop->finished, 0, loop->told);
    loop->told = 0;
    return CORF_OK;
}

/* Takes in the answer in LANE_LEASE, if it has come; with `wait`, when it has. */
static corf_status collect(waiter *waiting, corf_batches *loop, bool wait)
{
    const call *answer = &loop->comm->talk.calls[LANE_LEASE];
    while (wait && loop->leasing && answer->pending)
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    if (!loop->leasing || answer->pending)
        return CORF_OK;
    loop->leasing = false;
    return take_grant(loop, answer);
}

static corf_status note_finished(corf_batches *loop)
{
    corf_comm *comm = loop->comm;
    EACH (one, &loop->trained)
        if (one->last_write == UINT64_MAX && one->exchanges < comm->exchanges)
            one->last_write = comm->writes;
    while (loop->trained.count > 0 && loop->refusals == comm->refusals) {
        trained oldest = loop->trained.items[0];
        if (oldest.last_write == UINT64_MAX || !writes_done(comm, oldest.last_write))
            break;
        if (!list_push(&loop->finished, oldest.batch))
            return fail_no_memory();
        list_remove(&loop->trained, 0, 1);
    }
    return CORF_OK;
}

corf_status leases_settle(waiter *waiting, corf_batches *loop)
{
    corf_comm *comm = loop->comm;
    if (comm->mode->has_copy && loop->trained.count > 0)
        TRY(comm->mode->flush(waiting));
    TRY(note_finished(loop));
    if (loop->trained.count > 0)
        TRY(writes_await(waiting, loop->trained.items[loop->trained.count - 1].last_write));
    TRY(comm_take_background(comm));
    return note_finished(loop);
}

static Wire__Batches take_message(corf_batches *loop)
{
    Wire__Batches message = loop_message(loop, WIRE__BATCHES__ACTION__TAKE);
    message.want = loop->pace > 0 ? (uint32_t)MIN(lease_time / loop->pace + 1, MOST_WANTED) : 1;
    message.want = MAX(message.want, 2 * (uint32_t)loop->announced); /* to keep a reader ahead */
    message.finished = loop->finished.items;
    message.n_finished = loop->told = loop->finished.count;
    return message;
}

static corf_status ask_for_more(corf_batches *loop)
{
    TRY(note_finished(loop));
    Wire__Batches message = take_message(loop);
    TRY(lane_ask(loop->comm, LANE_LEASE, &REQUEST(BATCHES, batches, &message)));
    loop->leasing = true;
    return CORF_OK;
}

bool leases_batch_has_stepped(const corf_batches *loop)
{
    return loop->stepped && !loop->comm->step.pushed;
}

corf_status leases_end_batch(waiter *waiting, corf_batches *loop)
{
    corf_comm *comm = loop->comm;
    if (!list_room(&loop->trained, 1))
        return fail_no_memory();
    trained done = {loop->batch, UINT64_MAX, comm->exchanges};
    bool has_stepped = leases_batch_has_stepped(loop);
    if (!has_stepped)
        TRY(step_finish(waiting));
    if (!comm->mode->has_copy)
        done.last_write = comm->ending.last_write;
    loop->trained.items[loop->trained.count++] = done;
    loop->in_hand = false;
    nanoseconds took = comm_now(comm) - loop->handed_at;
    loop->pace = loop->pace == 0 ? took + 1 : (3 * loop->pace + took) / 4 + 1;
    return has_stepped ? CORF_OK : step_report(waiting);
}

/* After a stop, batches that have not begun are reported as if finished: no one will train them. */
static corf_status drop_if_stopped(corf_batches *loop)
{
    if (loop->comm->talk.view.stopped_epochs <= loop->epoch)
        return CORF_OK;
    if (!list_room(&loop->finished, loop->leased.count))
        return fail_no_memory();
    EACH (batch, &loop->leased)
        loop->finished.items[loop->finished.count++] = *batch;
    loop->leased.count = loop->announced = 0;
    return CORF_OK;
}

/* A trainer waits for a batch only with nothing unreported, or the epoch could never end. */
static corf_status wait_for_batch(waiter *waiting, corf_batches *loop)
{
    if (!loop->parked) {
        TRY(leases_settle(waiting, loop));
        TRY(collect(waiting, loop, true));
        if (loop->leased.count > 0)
            return CORF_OK;
    }
    Wire__Batches message = take_message(loop);
    TRY(loop_park(waiting, loop, &message));
    return take_grant(loop, &loop->comm->talk.calls[LANE_STEP]);
}

corf_status leases_next(waiter *waiting, corf_batches *loop)
{
    TRY(loop->in_hand ? leases_end_batch(waiting, loop) : step_resume(waiting));
    TRY(collect(waiting, loop, loop->leased.count == 0));
    TRY(drop_if_stopped(loop));
    while (loop->leased.count == 0) {
        TRY(wait_for_batch(waiting, loop));
        TRY(drop_if_stopped(loop));
    }
    bool low = loop->leased.count - 1 <= MAX(loop->last_grant / 2, loop->announced);
    if (low && !loop->leasing && !loop->comm->lane_taken[LANE_LEASE])
        TRY(ask_for_more(loop));
    loop->batch = loop->leased.items[0];
    list_remove(&loop->leased, 0, 1);
    loop->announced -= loop->announced > 0;
    loop->handed_at = comm_now(loop->comm);
    return CORF_OK;
}

corf_status leases_reserve(waiter *waiting, corf_batches *loop, uint64_t *batch)
{
    TRY(collect(waiting, loop, loop->announced == loop->leased.count));
    if (loop->announced == loop->leased.count && !loop->parked && loop->announced < MAX_LEASE) {
        TRY(ask_for_more(loop));
        TRY(collect(waiting, loop, true));
    }
    if (loop->announced == loop->leased.count)
        return fail(CORF_DONE, "there is no batch to reserve now");
    *batch = loop->leased.items[loop->announced++];
    return CORF_OK;
}
