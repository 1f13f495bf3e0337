/* HALF_ASYNC: pushes wait for the end of the step, and go as one sum for each table. With a bound
 * on staleness, this is stale synchronous parallel training. */
#include "communicator/modes/mode.h"

static corf_status send_step(waiter *waiting, table_set *set)
{
    (void)waiting;
    write_queue_release_all(&set->writes);
    return CORF_OK;
}

const mode mode_half_async = {
    .steps = STEPS_WHOLE,
    .bounds_staleness = true,
    .push = table_set_hold,
    .prefetch = table_warm,
    .end_step = send_step,
    .flush = send_step,
};
