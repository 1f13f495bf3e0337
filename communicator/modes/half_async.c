/* HALF_ASYNC: pushes wait for the end of the step, and go as one sum for each table. */
#include "communicator/mode.h"

static corf_status push(waiter *waiting, operation *write)
{
    TRY(writes_make_room(waiting, write));
    writes_queue(waiting->comm, write);
    return CORF_OK;
}

static corf_status send_step(waiter *waiting)
{
    EACH (of, &waiting->comm->tables)
        writes_release(waiting->comm, *of, SIZE_MAX, SIZE_MAX);
    return CORF_OK;
}

const mode mode_half_async = {
    .push = push,
    .prefetch = prefetch_warm,
    .end_step = send_step,
    .flush = send_step,
    .step_is_whole = true,
};
