/* Ending steps, flushing, and barriers. */
#include "communicator/mode.h"

static void begin_next_step(corf_comm *comm)
{
    comm->step.contribution++;
    comm->step.pushed = false;
}

static bool is_ending(const corf_comm *comm)
{
    return comm->phase == STEP_SEALED || comm->phase == STEP_ASKED;
}

static corf_status seal(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    if (comm->mode->end_step != NULL)
        TRY(comm->mode->end_step(waiting));
    comm->ending = comm->step;
    comm->ending.last_write = comm->writes;
    begin_next_step(comm);
    comm->phase = STEP_SEALED;
    progress_step(comm);
    return CORF_OK;
}

corf_status step_finish(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    if (comm->phase != STEP_SEALED && !comm->undone)
        TRY(seal(waiting));
    if (comm->mode->step_is_whole && !comm->undone)
        TRY(writes_await(waiting, comm->ending.last_write));
    if (rollback_drop_step(comm))
        return rollback_announce(comm);
    comm->phase = STEP_NONE;
    if (comm->mode->commits && comm->ending.contribution <= comm->spoiled) {
        comm->background.status = CORF_OK;
        corf_status status = failure_raise(&comm->refusal);
        return fail_within(status, "this trainer's part of the step was dropped");
    }
    comm->talk.steps++;
    return CORF_OK;
}

static corf_status await_verdict(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    TRY(lane_await(waiting, LANE_STEP));
    comm->phase = STEP_NONE;
    return failure_raise(&comm->talk.calls[LANE_STEP].outcome);
}

corf_status step_report(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    bool bounded = comm->options.mode == CORF_HALF_ASYNC && comm->options.staleness >= 0;
    if (!comm->mode->commits && !bounded)
        return CORF_OK;
    Wire__Step message = WIRE__STEP__INIT;
    message.steps = comm->talk.steps;
    message.contribution = comm->ending.contribution;
    TRY(lane_ask(comm, LANE_STEP, &REQUEST(STEP, step, &message)));
    comm->phase = STEP_ASKED;
    return await_verdict(waiting);
}

corf_status step_resume(waiter *waiting)
{
    if (waiting->comm->phase == STEP_ASKED)
        return await_verdict(waiting);
    if (waiting->comm->phase != STEP_SEALED)
        return CORF_OK;
    TRY(step_finish(waiting));
    return step_report(waiting);
}

corf_status step_check_outside_loop(const corf_comm *comm, const char *what)
{
    if (comm->loop == NULL)
        return CORF_OK;
    return fail(CORF_INVALID, "%s cannot be inside a batch loop, which ends each batch itself",
                what);
}

/* An update's result comes after its acknowledgement, with the next reply. Where an overflow is
 * likely, this asks for a reply, so that the program is told by the call that waited for the push.
 */
static corf_status await_overflows(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    if (!comm->may_overflow || step_is_uncommitted(comm))
        return CORF_OK;
    for (size_t i = 0; i < comm->tables.count; i++) {
        table *of = comm->tables.items[i];
        if (!of->may_overflow)
            continue;
        operation *read;
        TRY(operation_new_read(comm, of, NULL, WIRE__READ__KIND__SIZE, &read));
        links_dispatch(comm, read);
        corf_status status = read_await(waiting, read);
        links_cancel(comm, read);
        TRY(status == CORF_NOT_FOUND ? CORF_OK : status);
        of->may_overflow = false;
    }
    comm->may_overflow = false;
    return CORF_OK;
}

corf_status step_end(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    bool resumed = is_ending(comm) || comm->phase == STEP_ENDED;
    TRY(step_resume(waiting));
    if (!resumed || comm->step.pushed) {
        TRY(step_finish(waiting));
        TRY(step_report(waiting));
    }
    if (comm->mode->step_is_whole && comm->may_overflow) {
        comm->phase = STEP_ENDED;
        corf_status status = await_overflows(waiting);
        if (status != CORF_TIMEOUT && status != CORF_INTERRUPTED && comm->phase == STEP_ENDED)
            comm->phase = STEP_NONE;
        TRY(status);
    }
    return comm_take_background(comm);
}

corf_status step_tell_of_rollback(corf_comm *comm, corf_status status)
{
    if (status != CORF_ROLLED_BACK && !(status == CORF_OK && comm->undone))
        return status;
    (void)rollback_drop_step(comm);
    comm->lost.status = CORF_OK;
    return rollback_announce(comm);
}

static corf_status lead(waiter *waiting, meeting *threads)
{
    threads->leading = true;
    corf_status status = lane_take(waiting, LANE_STEP);
    if (status == CORF_OK) {
        status = step_tell_of_rollback(waiting->comm, step_end(waiting));
        lane_give_back(waiting->comm, LANE_STEP);
    }
    threads->outcome.status = CORF_OK;
    failure_keep(&threads->outcome, status);
    threads->leading = false;
    threads->arrived = 0;
    threads->round++;
    waiting->comm->driver->wake(waiting->comm->driver);
    return status;
}

/* The thread that completes the meeting ends the step for all of them. */
static corf_status attend(waiter *waiting, meeting *threads, uint64_t round)
{
    corf_comm *comm = waiting->comm;
    while (threads->round == round) {
        waiting->for_own_threads = threads->arrived + threads->withdrawn < comm->options.threads;
        if (!threads->leading && !waiting->for_own_threads)
            return lead(waiting, threads);
        corf_status status =
            wait_more(waiting, threads->leading ? AWAIT_COORDINATOR : AWAIT_THREADS);
        if (status == CORF_OK)
            continue;
        if (threads->round == round && !threads->leading)
            threads->arrived--;
        else if (!list_push(&threads->absentees, ((absentee){pthread_self(), round})))
            return fail_no_memory();
        return status;
    }
    return failure_raise(&threads->outcome);
}

/* Whether this thread has left a meeting that goes on, or whose result it has yet to hear. */
static bool comes_back(meeting *threads, uint64_t *round)
{
    for (size_t i = 0; i < threads->absentees.count; i++) {
        if (!pthread_equal(threads->absentees.items[i].thread, pthread_self()))
            continue;
        *round = threads->absentees.items[i].round;
        list_remove(&threads->absentees, i, 1);
        corf_status result = threads->outcome.status;
        bool settled = result != CORF_TIMEOUT && result != CORF_INTERRUPTED;
        return threads->round == *round || (threads->round == *round + 1 && settled);
    }
    return false;
}

static corf_status meet(corf_comm *comm)
{
    TRY(step_check_outside_loop(comm, "a step"));
    waiter waiting = wait_for(comm, "the end of the step");
    meeting *threads = &comm->meeting;
    uint64_t round;
    if (comes_back(threads, &round))
        return attend(&waiting, threads, round);
    while (threads->leading)
        TRY(wait_more(&waiting, AWAIT_THREADS));
    threads->arrived++;
    return attend(&waiting, threads, threads->round);
}

corf_status corf_step(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_enter_as_trainer(comm, "a step"));
    return comm_leave(comm, meet(comm));
}

corf_status corf_withdraw(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_enter_as_trainer(comm, "withdrawing"));
    (void)comes_back(&comm->meeting, &(uint64_t){0});
    comm->meeting.withdrawn = (comm->meeting.withdrawn + 1) % comm->options.threads;
    comm->driver->wake(comm->driver);
    return comm_leave(comm, CORF_OK);
}

bool step_is_uncommitted(const corf_comm *comm)
{
    return comm->mode->commits && (comm->step.pushed || (is_ending(comm) && comm->ending.pushed));
}

void step_drop(corf_comm *comm)
{
    if (!comm->mode->step_is_whole)
        return;
    writes_drop_queued(comm);
    begin_next_step(comm);
}

corf_status corf_drop_step(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_enter_to_clean_up(comm));
    step_drop(comm);
    return comm_leave(comm, CORF_OK);
}

corf_status comm_flush(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    uint64_t pushes = comm->pushes;
    if (comm->mode->flush != NULL)
        TRY(comm->mode->flush(waiting));
    TRY(writes_await(waiting, comm->writes));
    comm->flushes++;
    comm->pushes_flushed = pushes;
    TRY(await_overflows(waiting));
    TRY(peers_flush(waiting));
    TRY(rollback_take_losses(comm));
    return comm_take_background(comm);
}

corf_status corf_flush(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_enter(comm));
    waiter waiting = wait_for(comm, "a flush");
    return comm_leave(comm, comm_flush(&waiting));
}

static corf_status pass_barrier(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    TRY(step_resume(waiting));
    TRY(comm_flush(waiting));
    if (comm->phase != BARRIER_ASKED) {
        Wire__Step message = WIRE__STEP__INIT;
        message.steps = comm->talk.steps;
        TRY(lane_ask(comm, LANE_STEP, &REQUEST(BARRIER, barrier, &message)));
        comm->phase = BARRIER_ASKED;
    }
    TRY(await_verdict(waiting));
    corf_status status = comm_flush(waiting); /* what other threads read meanwhile is out of date */
    if (status == CORF_TIMEOUT || status == CORF_INTERRUPTED)
        comm->phase = BARRIER_ASKED; /* the next call ends this barrier, and enters no other */
    return status;
}

corf_status corf_barrier(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(comm_enter_as_trainer(comm, "a barrier"));
    waiter waiting = wait_for(comm, "a barrier");
    corf_status status = step_check_outside_loop(comm, "a barrier");
    if (status == CORF_OK)
        status = lane_take(&waiting, LANE_STEP);
    if (status == CORF_OK) {
        status = pass_barrier(&waiting);
        lane_give_back(comm, LANE_STEP);
    }
    return comm_leave(comm, status);
}
