/* What every call does: enter, wait within a deadline, ask the coordinator, leave. */
#include <inttypes.h>

#include "common/descriptors.h"
#include "common/forking.h"
#include "communicator/comm.h"

static const nanoseconds poll_every = 50 * MILLISECOND;
static const nanoseconds moment = 10 * MILLISECOND;
static const nanoseconds refresh_time = SECOND;

/* This long before a deadline, the coordinator is asked whom the wait is for. */
static const nanoseconds explain_time = 400 * MILLISECOND;

bool comm_is_own(const corf_comm *comm)
{
    return comm->fork_depth == forking_depth();
}

corf_status comm_check_process(const corf_comm *comm)
{
    if (comm_is_own(comm))
        return CORF_OK;
    return fail(CORF_FORKED, "this communicator belongs to the parent of a fork; a child that "
                             "needs one must start its own");
}

corf_status comm_check_running(const corf_comm *comm)
{
    TRY(failure_raise(&comm->ended));
    if (comm->closing && !pthread_equal(comm->closer, pthread_self()))
        return fail(CORF_ABORTED, "the communicator was stopped");
    return CORF_OK;
}

corf_status comm_take_background(corf_comm *comm)
{
    corf_status status = failure_raise(&comm->background);
    comm->background.status = CORF_OK;
    return status;
}

corf_status comm_enter_to_clean_up(corf_comm *comm)
{
    TRY(comm_check_process(comm));
    pthread_mutex_lock(&comm->lock);
    corf_status status = comm_check_running(comm);
    if (status != CORF_OK)
        pthread_mutex_unlock(&comm->lock);
    return status;
}

corf_status comm_enter(corf_comm *comm)
{
    TRY(comm_enter_to_clean_up(comm));
    corf_status status = comm_take_background(comm);
    if (status != CORF_OK)
        pthread_mutex_unlock(&comm->lock);
    return status;
}

corf_status comm_enter_as_trainer(corf_comm *comm, const char *doing)
{
    if (comm->options.role != CORF_TRAINER)
        return fail(CORF_INVALID, "%s is for trainers, and this communicator is a client", doing);
    return comm_enter(comm);
}

corf_status comm_leave(corf_comm *comm, corf_status status)
{
    /* Sending also receives, which may set this thread's sentence. */
    failure kept;
    kept.status = CORF_OK;
    failure_keep(&kept, status);
    comm->driver->send(comm->driver);
    pthread_mutex_unlock(&comm->lock);
    return failure_raise(&kept);
}

/* Whoever could not be sent to would get the blame. */
static corf_status own_up_to_starving(corf_comm *comm, corf_status status)
{
    bool by_silence =
        status == CORF_TIMEOUT || status == CORF_UNAVAILABLE || status == CORF_EVICTED;
    if (!by_silence)
        return status;
    if (comm_now(comm) < comm->starved_until)
        return fail_within(status, "this process was out of memory, and lost messages");
    uint64_t limit = descriptors_limit_reached();
    if (limit == 0)
        return status;
    return fail_within(
        status, "this process has used all its %" PRIu64 " descriptors (`ulimit -n`)", limit);
}

void comm_end(corf_comm *comm, corf_status status)
{
    if (comm->ended.status != CORF_OK)
        return;
    failure_keep(&comm->ended, own_up_to_starving(comm, status));
    if (comm->talk.joining)
        session_leave(&comm->talk, WIRE__HEARTBEAT__FAREWELL__ABORTING, comm->ended.text,
                      comm_now(comm));
    comm->driver->wake(comm->driver);
}

waiter wait_for(corf_comm *comm, const char *what)
{
    nanoseconds now = comm_now(comm);
    return (waiter){.comm = comm,
                    .what = what,
                    .rollbacks = comm->rollbacks,
                    .began = now,
                    .deadline = now + from_seconds(comm->options.timeout),
                    .poll_at = now + poll_every};
}

static corf_status timed_out(const waiter *waiting, awaited whom, nanoseconds now)
{
    const session *talk = &waiting->comm->talk;
    double waited = to_seconds(waiting->deadline - waiting->began);
    if (whom == AWAIT_SERVERS)
        return links_blame_silence(
            waiting->comm,
            fail(CORF_TIMEOUT, "timed out after %.3g s waiting for %s", waited, waiting->what));
    if (whom == AWAIT_THREADS)
        return fail(CORF_TIMEOUT,
                    "timed out after %.3g s waiting for %s: another thread of this "
                    "communicator has not got there",
                    waited, waiting->what);
    if (whom == AWAIT_PEERS)
        return fail(CORF_TIMEOUT, "timed out after %.3g s waiting for %s", waited, waiting->what);
    if (talk->waiting_for[0] != '\0' && waiting->explaining)
        return fail(CORF_TIMEOUT, "timed out after %.3g s waiting for %s; still awaited: %s",
                    waited, waiting->what, talk->waiting_for);
    if (!talk->member || now - talk->heard_at > explain_time || !session_is_connected(talk))
        return session_silence(talk,
                               talk->link == PACKET_CONNECTED ? CORF_TIMEOUT : CORF_UNAVAILABLE,
                               waiting->deadline - waiting->began);
    return fail(CORF_TIMEOUT, "timed out after %.3g s waiting for %s", waited, waiting->what);
}

static corf_status poll_interruption(waiter *waiting, nanoseconds now)
{
    corf_comm *comm = waiting->comm;
    waiting->poll_at = now + poll_every;
    pthread_mutex_unlock(&comm->lock);
    bool interrupted = comm->options.interrupted(comm->options.context);
    pthread_mutex_lock(&comm->lock);
    return interrupted ? fail(CORF_INTERRUPTED, "interrupted while waiting for %s", waiting->what)
                       : CORF_OK;
}

void comm_sleep(corf_comm *comm, nanoseconds deadline)
{
    progress_wait(comm, true);
    comm->driver->wait(comm->driver, deadline);
    progress_wait(comm, false);
}

/* A slow checkpoint can hold up any trainer, through the coordinator, a server or another trainer.
 * So the communicator's own time-out starts anew for as long as the job says that it is waiting for
 * one. Gives the time at which to look again. */
static nanoseconds excuse_checkpoint(waiter *waiting, nanoseconds now)
{
    const corf_comm *comm = waiting->comm;
    nanoseconds length = waiting->deadline - waiting->began;
    if (!comm->talk.view.folder_is_awaited || comm->options.role != CORF_TRAINER ||
        length != from_seconds(comm->options.timeout) ||
        now - comm->talk.heard_at > 3 * refresh_time)
        return NEVER;
    waiting->began = now;
    waiting->deadline = now + length;
    waiting->explaining = false;
    return now + length / 4;
}

corf_status wait_more_until(waiter *waiting, awaited whom, nanoseconds until)
{
    corf_comm *comm = waiting->comm;
    TRY(comm_check_running(comm));
    nanoseconds now = comm_now(comm);
    nanoseconds look_at = excuse_checkpoint(waiting, now);
    until = MIN(until, look_at);
    if (now >= waiting->deadline)
        return own_up_to_starving(comm, timed_out(waiting, whom, now));
    if (comm->options.interrupted != NULL && now >= waiting->poll_at)
        return poll_interruption(waiting, now);
    if (comm->options.interrupted != NULL)
        until = MIN(until, waiting->poll_at);

    if (whom == AWAIT_COORDINATOR && !waiting->explaining && comm->talk.joining) {
        nanoseconds length = waiting->deadline - waiting->began;
        nanoseconds explain_at = waiting->deadline - MIN(explain_time, length / 2);
        waiting->explaining = now >= explain_at;
        if (waiting->explaining) {
            comm->talk.waiting_for[0] = '\0';
            comm->talk.explain_until = waiting->deadline;
        } else {
            until = MIN(until, explain_at);
        }
    }
    if (waiting->for_own_threads)
        comm->driver->wait(comm->driver, MIN(until, waiting->deadline));
    else
        comm_sleep(comm, MIN(until, waiting->deadline));
    return CORF_OK;
}

corf_status wait_more(waiter *waiting, awaited whom)
{
    return wait_more_until(waiting, whom, NEVER);
}

corf_status wait_a_moment(waiter *waiting)
{
    nanoseconds until = comm_now(waiting->comm) + moment;
    while (comm_now(waiting->comm) < until)
        TRY(wait_more_until(waiting, AWAIT_THREADS, until));
    /* There must be time left for the next request, or that would be blamed. */
    return until + 2 * moment < waiting->deadline ? CORF_OK
                                                  : timed_out(waiting, AWAIT_THREADS, until);
}

corf_status lane_take(waiter *waiting, lane in)
{
    while (waiting->comm->lane_taken[in])
        TRY(wait_more(waiting, in == LANE_STEP ? AWAIT_THREADS : AWAIT_COORDINATOR));
    waiting->comm->lane_taken[in] = true;
    return CORF_OK;
}

void lane_give_back(corf_comm *comm, lane in)
{
    comm->lane_taken[in] = false;
    comm->driver->wake(comm->driver);
}

corf_status lane_ask(corf_comm *comm, lane in, Wire__Request *request)
{
    TRY(comm_check_running(comm));
    return session_ask(&comm->talk, in, request, (slice){0}, comm_now(comm));
}

corf_status lane_await(waiter *waiting, lane in)
{
    while (waiting->comm->talk.calls[in].pending)
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    return CORF_OK;
}

corf_status comm_call(waiter *waiting, Wire__Request *request, slice payload, const call **answer)
{
    corf_comm *comm = waiting->comm;
    *answer = &comm->talk.calls[LANE_GENERAL];
    TRY(lane_take(waiting, LANE_GENERAL));
    corf_status status = session_ask(&comm->talk, LANE_GENERAL, request, payload, comm_now(comm));
    if (status == CORF_OK)
        status = lane_await(waiting, LANE_GENERAL);
    lane_give_back(comm, LANE_GENERAL);
    return status == CORF_OK ? failure_raise(&(*answer)->outcome) : status;
}

corf_status comm_refresh(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    session *talk = &comm->talk;
    TRY(comm_check_running(comm));
    nanoseconds now = comm_now(comm);
    if (!session_is_connected(talk) || now - talk->heard_at > 3 * refresh_time)
        return CORF_OK;
    uint64_t serial = session_beat(talk, now);
    nanoseconds until =
        MIN(now + refresh_time, waiting->began + (waiting->deadline - waiting->began) / 2);
    while (talk->echo < serial && session_is_connected(talk) && comm_now(comm) < until)
        TRY(wait_more_until(waiting, AWAIT_THREADS, until));
    return CORF_OK;
}
