/* What a program may ask of a communicator at any time, even after a failure or a fork. */
#include "communicator/comm.h"

static const nanoseconds step_freshness = 50 * MILLISECOND;

static program_view view_of(corf_comm *comm)
{
    if (comm == NULL)
        return (program_view){.rank = -1};
    core_lock_unless_forked(&comm->core);
    program_view view = comm->core.view;
    core_unlock_unless_forked(&comm->core);
    return view;
}

int32_t corf_rank(corf_comm *comm)
{
    return view_of(comm).rank;
}

int32_t corf_world_size(corf_comm *comm)
{
    return view_of(comm).world_size;
}

uint64_t corf_generation(corf_comm *comm)
{
    return view_of(comm).generation;
}

uint64_t corf_rollbacks(corf_comm *comm)
{
    return view_of(comm).rollbacks;
}

uint64_t corf_global_step(corf_comm *comm)
{
    if (comm == NULL)
        return 0;
    comm_core *core = &comm->core;
    if (core_lock_unless_forked(core) &&
        core_now(core) - core->session.viewed_at > step_freshness) {
        waiter waiting = wait_for(core, "the global step");
        (void)control_refresh_view(&waiting); /* If this fails, the last known step will do. */
    }
    uint64_t step = core_global_step(core);
    core_unlock_unless_forked(core);
    return step;
}

static uint64_t count_bytes(corf_comm *comm, bool are_sent)
{
    if (comm == NULL)
        return 0;
    core_lock_unless_forked(&comm->core);
    uint64_t bytes = 0;
    EACH (link, &comm->router.links)
        bytes += are_sent ? link->bytes_sent : link->bytes_received;
    core_unlock_unless_forked(&comm->core);
    return bytes;
}

uint64_t corf_bytes_sent(corf_comm *comm)
{
    return count_bytes(comm, true);
}

uint64_t corf_bytes_received(corf_comm *comm)
{
    return count_bytes(comm, false);
}

bool corf_is_running(corf_comm *comm)
{
    if (comm == NULL || !core_lock_unless_forked(&comm->core))
        return false;
    bool is_running = !core_has_ended(&comm->core) && !comm->core.is_stopping;
    lock_release(&comm->core.lock);
    return is_running;
}

const char *corf_coordinator(corf_comm *comm)
{
    return comm != NULL ? comm->core.address : "";
}
