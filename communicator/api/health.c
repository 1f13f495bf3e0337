/* The public calls that watch a job: heartbeats, sections, time-outs, probes, scalars, aborts. */
#include "communicator/comm.h"

corf_status corf_heartbeat(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter(&comm->core));
    progress_note_sign(&comm->core.progress, core_now(&comm->core));
    return core_leave(&comm->core, CORF_OK);
}

corf_status corf_section_begin(corf_comm *comm, const char *name, double timeout)
{
    REQUIRE(comm);
    TRY(text_check_name("the section's name", name, SECTION_NAME_SIZE - 1));
    comm_core *core = &comm->core;
    TRY(core_enter(core));
    return core_leave(core, progress_begin_section(&core->progress, name, timeout, core_now(core)));
}

corf_status corf_section_end(corf_comm *comm, const char *name)
{
    REQUIRE(comm);
    TRY(text_check_name("the section's name", name, SECTION_NAME_SIZE - 1));
    comm_core *core = &comm->core;
    TRY(core_enter_to_clean_up(core));
    return core_leave(core, progress_end_section(&core->progress, name, core_now(core)));
}

corf_status corf_calibrate_timeouts(corf_comm *comm, double floor)
{
    REQUIRE(comm);
    if (!(floor > 0))
        return fail(CORF_INVALID, "the floor of the time-outs must be above 0, not %g", floor);
    comm_core *core = &comm->core;
    TRY(core_enter_as_trainer(core, "calibrating time-outs"));
    waiter waiting = wait_for(core, "the time-outs to be calibrated");
    timings_message longest;
    Wire__Calibrate message = WIRE__CALIBRATE__INIT;
    message.floor = from_seconds(floor);
    message.longest = timings_to_wire(&core->session.report.longest, &longest);
    corf_status status = control_call(&waiting, &REQUEST(CALIBRATE, calibrate, &message), NULL);
    return core_leave(core, status == CORF_OK ? control_refresh_view(&waiting) : status);
}

/* A restart is reported once. From then on, the new incarnation is the one that is known. */
static corf_status recognise(probed_members *members, const char *name, const rpc_call *answer)
{
    bool has_restarted = answer->result == WIRE__ANSWER__RESULT__REPLACED;
    size_t at = 0;
    while (at < members->count && strcmp(members->items[at].name, name) != 0)
        at++;
    if (at < members->count)
        has_restarted = members->items[at].incarnation != answer->incarnation;
    else if (!list_push(members, (probed_member){0}))
        return fail_no_memory();
    TEXT_COPY(members->items[at].name, name);
    members->items[at].incarnation = answer->incarnation;
    return has_restarted ? fail(CORF_RESTARTED, "%s has been restarted", name) : CORF_OK;
}

static corf_status probe_member(probed_members *members, comm_core *core, const char *name,
                                double timeout)
{
    waiter waiting = wait_for(core, "a probe");
    waiter patience = waiting;
    patience.deadline = patience.began + from_seconds(timeout);
    waiting.deadline = MAX(waiting.deadline, patience.deadline + SECOND);
    Wire__LivenessQuery probe = WIRE__LIVENESS_QUERY__INIT;
    probe.name = (char *)name;
    corf_status status = CORF_OK;
    while (status == CORF_OK || status == CORF_TIMEOUT) {
        const rpc_call *answer;
        TRY(control_call(&waiting, &REQUEST(PROBE, probe, &probe), &answer));
        if (answer->result != WIRE__ANSWER__RESULT__WAIT)
            return recognise(members, name, answer);
        if (status == CORF_TIMEOUT)
            return fail(CORF_TIMEOUT, "%s has not answered in %.3g s", name, timeout);
        probe.since = answer->since;
        status = wait_before_retry(&patience);
    }
    return status;
}

corf_status corf_check_peer(corf_comm *comm, const char *name, double timeout)
{
    REQUIRE(comm);
    TRY(text_check_name("the peer's name", name, CORF_MAX_NAME));
    if (!(timeout > 0))
        return fail(CORF_INVALID, "a probe's time-out must be above 0, not %g", timeout);
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, probe_member(&comm->probed, &comm->core, name, timeout));
}

corf_status corf_report_scalar(corf_comm *comm, const char *name, double value)
{
    REQUIRE(comm);
    TRY(text_check_name("the scalar's name", name, SCALAR_NAME_SIZE - 1));
    TRY(core_enter(&comm->core));
    scalars *known = &comm->core.session.report.scalars;
    int at = scalars_index(known, name);
    if (at >= 0) {
        known->reported[at].sum += value;
        known->reported[at].count++;
    }
    lock_release(&comm->core.lock); /* There is nothing to send before the next heartbeat. */
    if (at < 0)
        return fail(CORF_LIMIT, "scalars may have %d different names at most, and '%s' is one more",
                    CORF_MAX_SCALARS, name);
    return CORF_OK;
}

corf_status corf_abort(corf_comm *comm, const char *message, bool job)
{
    REQUIRE(comm);
    REQUIRE(message);
    TRY(core_enter_even_if_ended(&comm->core));
    return core_leave(&comm->core, core_abort(&comm->core, message, job));
}
