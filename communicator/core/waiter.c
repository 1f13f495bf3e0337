#include "communicator/core/waiter.h"

static const nanoseconds poll_every = 50 * MILLISECOND;
static const nanoseconds retry_delay = 10 * MILLISECOND;

/* This long before a deadline, the coordinator is asked whom the wait is for. */
static const nanoseconds explain_time = 400 * MILLISECOND;

/* A view that is older than this no longer excuses a wait. */
static const nanoseconds excuse_time = 3 * SECOND;

waiter wait_for(comm_core *core, const char *what)
{
    ASSERT_LOCKED(core);
    nanoseconds now = core_now(core);
    return (waiter){.core = core,
                    .what = what,
                    .rollbacks = core->rollbacks,
                    .began = now,
                    .deadline = now + from_seconds(core->options.timeout),
                    .poll_at = now + poll_every};
}

static corf_status time_out(const waiter *waiting, awaited whom, nanoseconds now)
{
    const session *session = &waiting->core->session;
    nanoseconds length = waiting->deadline - waiting->began;
    error_set("timed out after %.3g s waiting for %s%s", to_seconds(length), waiting->what,
              whom == AWAIT_THREADS ? ": another thread of this communicator has not got there"
                                    : "");
    if (session->hung_disk[0] != '\0')
        error_set("%s, while %s", error_text(), session->hung_disk);
    if (whom != AWAIT_COORDINATOR)
        return CORF_TIMEOUT;
    if ((session->waiting_for[0] != '\0' && waiting->has_asked_why) ||
        session_was_told_to_wait(session, now))
        return fail(CORF_TIMEOUT, "%s; still awaited: %s", error_text(), session->waiting_for);
    if (!session->member || now - session->heard_at > explain_time ||
        !session_is_connected(session))
        return session_silence(
            session, session->link == PACKET_CONNECTED ? CORF_TIMEOUT : CORF_UNAVAILABLE, length);
    return CORF_TIMEOUT;
}

static corf_status poll_interruption(waiter *waiting, nanoseconds now)
{
    comm_core *core = waiting->core;
    waiting->poll_at = now + poll_every;
    lock_release(&core->lock);
    bool interrupted = core->options.interrupted(core->options.context);
    lock_acquire(&core->lock);
    return interrupted ? fail(CORF_INTERRUPTED, "interrupted while waiting for %s", waiting->what)
                       : CORF_OK;
}

/* A slow checkpoint can hold up any trainer, through the coordinator, a server or another trainer.
 * So the communicator's own time-out starts anew for as long as the job says that it is waiting for
 * one. Returns the time at which to look again. */
static nanoseconds excuse_checkpoint(waiter *waiting, nanoseconds now)
{
    const comm_core *core = waiting->core;
    nanoseconds length = waiting->deadline - waiting->began;
    if (!core->session.view.folder_is_awaited || core->options.role != CORF_TRAINER ||
        length != from_seconds(core->options.timeout) || now - core->session.heard_at > excuse_time)
        return NEVER;
    waiting->began = now;
    waiting->deadline = now + length;
    waiting->has_asked_why = false;
    return now + length / 4;
}

/* Has the last heartbeats before the deadline ask whom the job waits for, so that the time-out can
 * name them. Returns the time at which to look again. */
static nanoseconds ask_why(waiter *waiting, nanoseconds now)
{
    nanoseconds length = waiting->deadline - waiting->began;
    nanoseconds ask_at = waiting->deadline - MIN(explain_time, length / 2);
    if (now < ask_at)
        return ask_at;
    waiting->has_asked_why = true;
    session_ask_why(&waiting->core->session, waiting->deadline);
    return NEVER;
}

corf_status wait_more_until(waiter *waiting, awaited whom, nanoseconds until)
{
    comm_core *core = waiting->core;
    TRY(core_check_running(core));
    nanoseconds now = core_now(core);
    nanoseconds look_at = excuse_checkpoint(waiting, now);
    until = MIN(MIN(until, look_at), waiting->deadline);
    if (now >= waiting->deadline)
        return core_admit_shortage(core, time_out(waiting, whom, now));
    if (core->options.interrupted != NULL && now >= waiting->poll_at)
        return poll_interruption(waiting, now);
    if (core->options.interrupted != NULL)
        until = MIN(until, waiting->poll_at);
    if (whom == AWAIT_COORDINATOR && !waiting->has_asked_why && core->session.joining) {
        look_at = ask_why(waiting, now);
        until = MIN(until, look_at);
    }
    if (waiting->counts_as_work)
        core->driver->wait(core->driver, until);
    else
        core_sleep(core, until);
    return CORF_OK;
}

corf_status wait_before_retry(waiter *waiting)
{
    nanoseconds until = core_now(waiting->core) + retry_delay;
    while (core_now(waiting->core) < until)
        TRY(wait_more_until(waiting, AWAIT_THREADS, until));
    /* The next request needs time too. If it timed out, the coordinator would get the blame. */
    bool has_time = until + 2 * retry_delay < waiting->deadline;
    return has_time ? CORF_OK : time_out(waiting, AWAIT_THREADS, until);
}
