/* The control plane: blocking remote procedure calls to the coordinator, over the session's
 * channels. A channel carries one request at a time, and a new request withdraws the last. */
#pragma once

#include "communicator/core/waiter.h"

/* Waits until no other thread is using a channel. core_release_channel() gives it back. */
corf_status control_take(waiter *waiting, rpc_channel channel);

/* The two halves of a call, for those that go on after a time-out. The second only waits: the
 * coordinator's own result is in the answer. */
corf_status control_send(comm_core *core, rpc_channel channel, Wire__Request *request);
corf_status control_await(waiter *waiting, rpc_channel channel);

/* A whole call in CHANNEL_GENERAL, which returns the coordinator's result. `*answer` is valid until
 * the lock is next released. `answer` may be NULL. */
corf_status control_call(waiter *waiting, Wire__Request *request, const rpc_call **answer);

/* The same with a frame each way, and a deadline of its own. Unless `reply` is NULL, it gets the
 * answer's frame, ended by a NUL, for corf_release(). `size` may be NULL. */
corf_status control_exchange(comm_core *core, const char *what, Wire__Request *request,
                             slice payload, void **reply, size_t *size);

/* The same with neither frame. */
static inline corf_status control_ask(comm_core *core, const char *what, Wire__Request *request)
{
    return control_exchange(core, what, request, (slice){0}, NULL, NULL);
}

/* Brings the view up to date, if the coordinator answers within a second. */
corf_status control_refresh_view(waiter *waiting);

/* Whether an answer still holds, because there has been no rollback since it was asked for. */
static inline bool control_is_current(const comm_core *core, const rpc_call *answer)
{
    return answer->rollbacks == core->rollbacks;
}
