/* Reads on their way: waiting for them, and those that go ahead of their pull. */
#include "communicator/mode.h"

/* Past this, a pull would rather have present values than save the round trip. */
static const nanoseconds longest_ahead = SECOND;

corf_status read_await(waiter *waiting, const operation *read)
{
    while (read->unanswered > 0)
        TRY(wait_more(waiting, AWAIT_SERVERS));
    if (read->status != CORF_OK)
        error_set("%s", read->complaint.owner != NULL ? (const char *)read->complaint.data
                                                      : "out of memory");
    return read->status;
}

void read_ahead(corf_comm *comm, operation *read)
{
    operation **ahead = read->table->ahead;
    size_t gap = 0;
    while (gap < PREFETCHES - 1 && ahead[gap] != NULL)
        gap++;
    links_cancel(comm, ahead[gap]);
    for (; gap > 0; gap--)
        ahead[gap] = ahead[gap - 1];
    ahead[0] = read;
    links_dispatch(comm, read);
}

operation *read_take_ahead(corf_comm *comm, table *of, const plan *keys)
{
    for (size_t i = PREFETCHES; i-- > 0;) {
        operation *read = of->ahead[i];
        if (read == NULL || read->plan != keys)
            continue;
        of->ahead[i] = NULL;
        if (read->read == WIRE__READ__KIND__VALUES && read->flushes == comm->flushes &&
            read->type == of->wire_type && of->acknowledged <= read->order &&
            comm_now(comm) - read->dispatched_at < longest_ahead)
            return read;
        links_cancel(comm, read);
    }
    return NULL;
}

corf_status prefetch_warm(corf_comm *comm, table *of, plan *keys)
{
    operation *read;
    TRY(operation_new_read(comm, of, keys, WIRE__READ__KIND__WARM, &read));
    read_ahead(comm, read);
    return CORF_OK;
}

static corf_status prefetch(corf_comm *comm, table *of, const uint64_t *keys, size_t count)
{
    plan *planned;
    TRY(table_plan(comm, of, keys, count, &planned));
    corf_status status = comm->mode->prefetch(comm, of, planned);
    plan_drop(planned);
    return status;
}

corf_status corf_prefetch(corf_table *table, const uint64_t *keys, size_t count)
{
    TRY(table_enter(table, false, __func__));
    return comm_leave(table->comm, prefetch(table->comm, table->table, keys, count));
}
