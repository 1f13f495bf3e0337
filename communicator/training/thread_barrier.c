#include "communicator/training/thread_barrier.h"

static corf_status lead(thread_barrier *barrier, waiter *waiting)
{
    ASSERT(!barrier->has_leader);
    barrier->has_leader = true;
    corf_status status = control_take(waiting, CHANNEL_STEP);
    if (status == CORF_OK) {
        status = step_report_rollback(barrier->training, step_end(barrier->training, waiting));
        core_release_channel(waiting->core, CHANNEL_STEP);
    }
    barrier->result.status = CORF_OK;
    failure_keep(&barrier->result, status);
    barrier->has_leader = false;
    barrier->arrived = 0;
    barrier->cycle++;
    core_wake(waiting->core);
    return status;
}

static corf_status await_cycle(thread_barrier *barrier, waiter *waiting, uint64_t cycle)
{
    uint32_t threads = waiting->core->options.threads;
    while (barrier->cycle == cycle) {
        bool lacks_threads = barrier->arrived + barrier->withdrawn < threads;
        waiting->counts_as_work = lacks_threads;
        if (!barrier->has_leader && !lacks_threads)
            return lead(barrier, waiting);
        corf_status status =
            wait_more(waiting, barrier->has_leader ? AWAIT_COORDINATOR : AWAIT_THREADS);
        if (status == CORF_OK)
            continue;
        ASSERT(barrier->cycle != cycle || barrier->arrived > 0);
        if (barrier->cycle == cycle && !barrier->has_leader)
            barrier->arrived--;
        else if (!list_push(&barrier->departed, ((departed_thread){pthread_self(), cycle})))
            return fail_no_memory();
        return status;
    }
    return failure_raise(&barrier->result);
}

/* Whether this thread has departed from a cycle that goes on, or whose result it has yet to get. */
static bool comes_back(thread_barrier *barrier, uint64_t *cycle)
{
    for (size_t i = 0; i < barrier->departed.count; i++) {
        if (!pthread_equal(barrier->departed.items[i].thread, pthread_self()))
            continue;
        *cycle = barrier->departed.items[i].cycle;
        list_remove(&barrier->departed, i, 1);
        return barrier->cycle == *cycle ||
               (barrier->cycle == *cycle + 1 && !wait_can_resume(barrier->result.status));
    }
    return false;
}

corf_status thread_barrier_step(thread_barrier *barrier)
{
    comm_core *core = barrier->training->core;
    TRY(step_check_outside_loop(core, "a step"));
    waiter waiting = wait_for(core, "the end of the step");
    uint64_t cycle;
    if (comes_back(barrier, &cycle))
        return await_cycle(barrier, &waiting, cycle);
    while (barrier->has_leader)
        TRY(wait_more(&waiting, AWAIT_THREADS));
    barrier->arrived++;
    return await_cycle(barrier, &waiting, barrier->cycle);
}

void thread_barrier_withdraw(thread_barrier *barrier)
{
    comm_core *core = barrier->training->core;
    (void)comes_back(barrier, &(uint64_t){0});
    barrier->withdrawn = (barrier->withdrawn + 1) % core->options.threads;
    core_wake(core);
}
