/* ASYNC: a push goes at once, unless its table has enough on the way. Those that queue up behind
 * them are summed. */
#include "communicator/mode.h"

/* One being applied and one travelling keep a server busy. */
enum { IN_FLIGHT = 2 };

static void send_more(corf_comm *comm, table *of)
{
    writes_release(comm, of, comm->options.max_merge, IN_FLIGHT);
}

static void send_all(corf_comm *comm, table *of)
{
    writes_release(comm, of, comm->options.max_merge, SIZE_MAX);
}

static corf_status push(waiter *waiting, operation *write)
{
    table *of = write->table;
    TRY(writes_make_room(waiting, write));
    writes_queue(waiting->comm, write);
    send_more(waiting->comm, of);
    return CORF_OK;
}

static corf_status prefetch(corf_comm *comm, table *of, plan *keys)
{
    operation *read;
    TRY(operation_new_read(comm, of, keys, WIRE__READ__KIND__VALUES, &read));
    send_all(comm, of);
    read_ahead(comm, read);
    return CORF_OK;
}

static corf_status before_assign(waiter *waiting, table *of)
{
    send_all(waiting->comm, of);
    return CORF_OK;
}

const mode mode_async = {
    .push = push,
    .prefetch = prefetch,
    .before_pull = send_all,
    .before_assign = before_assign,
    .acknowledged = send_more,
};
