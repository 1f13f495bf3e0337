/* Following the job back to a checkpoint. A batch loop redoes what it had trained. Other work is
 * the program's to redo, so the program is told. */
#include <inttypes.h>

#include "communicator/geo_copy.h"
#include "communicator/loop.h"

static void reset_table(corf_comm *comm, table *of)
{
    for (size_t i = 0; i < PREFETCHES; i++) {
        links_cancel(comm, of->ahead[i]);
        of->ahead[i] = NULL;
    }
    if (of->copy != NULL) {
        links_cancel(comm, of->copy->answer);
        of->copy->answer = NULL;
        geo_copy_reset(of->copy);
    }
    of->awaits_values = of->spec.options.init.kind == CORF_VALUES;
    of->blocks_set = 0;
}

static void note_losses(corf_comm *comm)
{
    const Wire__View *view = &comm->talk.view;
    const char *what = NULL;
    if (comm->plain_changes > comm->plain_saved)
        what = "what this process has written since then, outside a batch loop, is undone";
    else if (view->batches_lost > comm->rollbacks && comm->loop_count > 0)
        what = "batches of a loop that has ended are undone, because its checkpoint had failed";
    if (what != NULL)
        failure_keep(&comm->lost,
                     fail(CORF_ROLLED_BACK,
                          "the job has lost a server and gone back to its last checkpoint; %s",
                          what));
    comm->plain_saved = comm->plain_changes;
}

void rollback_follow(corf_comm *comm)
{
    note_losses(comm);
    comm->rollbacks = comm->talk.view.rollbacks;
    comm->undone = true;
    comm->flushes++;
    EACH (of, &comm->tables)
        reset_table(comm, *of);
    memset(comm->numbers, 0, comm->partitions * sizeof *comm->numbers);
    links_start_over(comm);
    writes_drop_all(comm);
    if (comm->loop != NULL)
        loop_start_over(comm->loop);
}

bool rollback_drop_step(corf_comm *comm)
{
    if (!comm->undone)
        return false;
    comm->undone = false;
    step_drop(comm);
    if (comm->phase == STEP_SEALED)
        comm->phase = STEP_NONE;
    return true;
}

corf_status rollback_announce(const corf_comm *comm)
{
    return fail(CORF_ROLLED_BACK,
                "the job has lost a server and gone back to its last checkpoint; go on from "
                "global step %" PRIu64,
                comm->talk.view.global_step);
}

corf_status rollback_take_losses(corf_comm *comm)
{
    corf_status status = failure_raise(&comm->lost);
    comm->lost.status = CORF_OK;
    return status;
}

corf_status rollback_end_change(corf_comm *comm, corf_status status)
{
    if (comm->loop != NULL)
        return status == CORF_ROLLED_BACK ? CORF_OK : status;
    comm->plain_changes += status != CORF_ROLLED_BACK;
    return status;
}
