/* The public calls on steps, flushes, barriers, checkpoints and batch loops. */
#include "communicator/comm.h"

corf_status corf_step(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter_as_trainer(&comm->core, "a step"));
    return core_leave(&comm->core, thread_barrier_step(&comm->threads));
}

corf_status corf_withdraw(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter_as_trainer(&comm->core, "withdrawing"));
    thread_barrier_withdraw(&comm->threads);
    return core_leave(&comm->core, CORF_OK);
}

corf_status corf_drop_step(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter_to_clean_up(&comm->core));
    step_drop(&comm->training);
    return core_leave(&comm->core, CORF_OK);
}

corf_status corf_flush(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter(&comm->core));
    waiter waiting = wait_for(&comm->core, "a flush");
    return core_leave(&comm->core, training_flush(&comm->training, &waiting));
}

corf_status corf_barrier(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter_as_trainer(&comm->core, "a barrier"));
    return core_leave(&comm->core, step_barrier(&comm->training));
}

corf_status corf_checkpoint(corf_comm *comm, uint64_t *number)
{
    REQUIRE(comm);
    TRY(core_enter(&comm->core));
    waiter waiting = wait_for(&comm->core, "a checkpoint");
    corf_status status =
        training_checkpoint(&comm->training, &waiting, number != NULL ? number : &(uint64_t){0});
    /* A row that has overflowed is left as it was, so the model is still worth saving first. */
    return core_leave(&comm->core,
                      status == CORF_OK ? router_collect_overflows(&comm->router) : status);
}

corf_status corf_batches_open(corf_comm *comm, uint64_t count, int64_t epoch, corf_batches **loop)
{
    REQUIRE(comm);
    REQUIRE(loop);
    *loop = NULL;
    TRY(core_enter_as_trainer(&comm->core, "a batch loop"));
    return core_leave(&comm->core, loop_set_open(&comm->loops, count, epoch, loop));
}

corf_status corf_interrupt_run(corf_comm *comm)
{
    REQUIRE(comm);
    TRY(core_enter_even_if_ended(&comm->core));
    return core_leave(&comm->core, loop_set_interrupt(&comm->loops));
}
