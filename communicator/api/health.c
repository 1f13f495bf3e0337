/* Asking about the health of others, setting time-outs for all, and giving up. */
#include "communicator/comm.h"

static corf_status calibrate(corf_comm *comm, double floor)
{
    waiter waiting = wait_for(comm, "the time-outs to be calibrated");
    timings_message longest;
    Wire__Calibrate message = WIRE__CALIBRATE__INIT;
    message.floor = from_seconds(floor);
    message.longest = timings_to_wire(&comm->talk.longest, &longest);
    const call *answer;
    TRY(comm_call(&waiting, &REQUEST(CALIBRATE, calibrate, &message), (slice){0}, &answer));
    return comm_refresh(&waiting);
}

corf_status corf_calibrate_timeouts(corf_comm *comm, double floor)
{
    REQUIRE(comm);
    if (!(floor > 0))
        return fail(CORF_INVALID, "the floor of the time-outs must be above 0, not %g", floor);
    TRY(comm_enter_as_trainer(comm, "calibrating time-outs"));
    return comm_leave(comm, calibrate(comm, floor));
}

/* A restart is told once: from then on, the new incarnation is the one that is known. */
static corf_status recognise(corf_comm *comm, const char *name, const call *answer)
{
    bool restarted = answer->verdict == WIRE__ANSWER__VERDICT__REPLACED;
    acquaintance *known = NULL;
    EACH (one, &comm->acquaintances)
        if (strcmp(one->name, name) == 0)
            known = one;
    if (known != NULL) {
        restarted = known->incarnation != answer->incarnation;
    } else {
        if (!list_push(&comm->acquaintances, (acquaintance){0}))
            return fail_no_memory();
        known = &comm->acquaintances.items[comm->acquaintances.count - 1];
        TEXT_COPY(known->name, name);
    }
    known->incarnation = answer->incarnation;
    return restarted ? fail(CORF_RESTARTED, "%s has been restarted", name) : CORF_OK;
}

static corf_status check_peer(corf_comm *comm, const char *name, double timeout)
{
    waiter waiting = wait_for(comm, "a probe");
    waiter patience = waiting;
    patience.deadline = patience.began + from_seconds(timeout);
    waiting.deadline = MAX(waiting.deadline, patience.deadline + SECOND);
    Wire__Probe probe = WIRE__PROBE__INIT;
    probe.name = (char *)name;
    for (corf_status waited = CORF_OK;;) {
        const call *answer;
        TRY(comm_call(&waiting, &REQUEST(PROBE, probe, &probe), (slice){0}, &answer));
        if (answer->verdict != WIRE__ANSWER__VERDICT__WAIT)
            return recognise(comm, name, answer);
        if (waited == CORF_TIMEOUT)
            return fail(CORF_TIMEOUT, "%s has not answered in %.3g s", name, timeout);
        probe.since = answer->since;
        waited = wait_a_moment(&patience);
        if (waited != CORF_TIMEOUT)
            TRY(waited);
    }
}

corf_status corf_check_peer(corf_comm *comm, const char *name, double timeout)
{
    REQUIRE(comm);
    TRY(text_check_name("the peer's name", name, CORF_MAX_NAME));
    if (!(timeout > 0))
        return fail(CORF_INVALID, "a probe's time-out must be above 0, not %g", timeout);
    TRY(comm_enter(comm));
    return comm_leave(comm, check_peer(comm, name, timeout));
}

static corf_status abort_now(corf_comm *comm, const char *message, bool job)
{
    if (comm->ended.status != CORF_OK)
        return job ? failure_raise(&comm->ended) : CORF_OK;
    session_leave(&comm->talk,
                  job ? WIRE__HEARTBEAT__FAREWELL__ABORTING_JOB
                      : WIRE__HEARTBEAT__FAREWELL__ABORTING,
                  message, comm_now(comm));
    comm_end(comm, fail(CORF_ABORTED, "aborted: %s", message));
    if (!job)
        return CORF_OK;
    comm_await_dismissal(comm);
    if (comm->talk.dismissed && comm->talk.ended.status == CORF_ABORTED)
        return CORF_OK;
    if (comm->talk.dismissed) {
        corf_status status = failure_raise(&comm->talk.ended);
        return fail_within(status, "the job was not aborted");
    }
    return fail(CORF_UNAVAILABLE,
                "this communicator is aborted, but the coordinator at %s has not "
                "confirmed that the others are",
                comm->address);
}

corf_status corf_abort(corf_comm *comm, const char *message, bool job)
{
    REQUIRE(comm);
    REQUIRE(message);
    TRY(comm_check_process(comm));
    pthread_mutex_lock(&comm->lock);
    return comm_leave(comm, abort_now(comm, message, job));
}
