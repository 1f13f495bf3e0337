#include "communicator/core/control.h"

static const nanoseconds refresh_time = SECOND;

corf_status control_take(waiter *waiting, rpc_channel channel)
{
    while (!core_try_take_channel(waiting->core, channel))
        TRY(wait_more(waiting, channel == CHANNEL_STEP ? AWAIT_THREADS : AWAIT_COORDINATOR));
    return CORF_OK;
}

corf_status control_send(comm_core *core, rpc_channel channel, Wire__Request *request)
{
    ASSERT(channel != CHANNEL_GENERAL);
    TRY(core_check_running(core));
    return session_ask(&core->session, channel, request, (slice){0}, core_now(core));
}

corf_status control_await(waiter *waiting, rpc_channel channel)
{
    while (waiting->core->session.calls[channel].pending)
        TRY(wait_more(waiting, AWAIT_COORDINATOR));
    return CORF_OK;
}

static corf_status call(waiter *waiting, Wire__Request *request, slice payload)
{
    comm_core *core = waiting->core;
    TRY(control_take(waiting, CHANNEL_GENERAL));
    corf_status status =
        session_ask(&core->session, CHANNEL_GENERAL, request, payload, core_now(core));
    if (status == CORF_OK)
        status = control_await(waiting, CHANNEL_GENERAL);
    core_release_channel(core, CHANNEL_GENERAL);
    TRY(status);
    return failure_raise(&core->session.calls[CHANNEL_GENERAL].outcome);
}

corf_status control_call(waiter *waiting, Wire__Request *request, const rpc_call **answer)
{
    if (answer != NULL)
        *answer = &waiting->core->session.calls[CHANNEL_GENERAL];
    return call(waiting, request, (slice){0});
}

corf_status control_exchange(comm_core *core, const char *what, Wire__Request *request,
                             slice payload, void **reply, size_t *size)
{
    waiter waiting = wait_for(core, what);
    TRY(call(&waiting, request, payload));
    if (reply == NULL)
        return CORF_OK;
    slice frame = core->session.calls[CHANNEL_GENERAL].payload;
    char *bytes = calloc(frame.size + 1, 1);
    if (bytes == NULL)
        return fail_no_memory();
    *reply = frame.size > 0 ? memcpy(bytes, frame.data, frame.size) : bytes;
    if (size != NULL)
        *size = frame.size;
    return CORF_OK;
}

corf_status control_refresh_view(waiter *waiting)
{
    comm_core *core = waiting->core;
    session *session = &core->session;
    TRY(core_check_running(core));
    nanoseconds now = core_now(core);
    if (!session_is_connected(session) || now - session->heard_at > 3 * refresh_time)
        return CORF_OK;
    uint64_t serial = session_beat(session, now);
    nanoseconds until =
        MIN(now + refresh_time, waiting->began + (waiting->deadline - waiting->began) / 2);
    while (session->echo < serial && session_is_connected(session) && core_now(core) < until)
        TRY(wait_more_until(waiting, AWAIT_THREADS, until));
    return CORF_OK;
}
