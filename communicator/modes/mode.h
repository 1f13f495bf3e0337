/* What differs between the modes. Each is a file. The functions need the communicator's lock, and
 * any but push() may be NULL. */
#ifndef CORF_COMMUNICATOR_MODE_H
#define CORF_COMMUNICATOR_MODE_H

#include "communicator/comm.h"

typedef struct mode {
    /* Takes summed gradients or click counts, unless it fails. */
    corf_status (*push)(waiter *waiting, operation *write);

    /* Fills a read of values in the servers' place. */
    corf_status (*pull)(waiter *waiting, operation *read);

    corf_status (*prefetch)(corf_comm *comm, table *of, plan *keys);

    /* Sends a table's queued pushes that a pull must see. */
    void (*before_pull)(corf_comm *comm, table *of);

    /* Before and after a write that takes effect at once. */
    corf_status (*before_assign)(waiter *waiting, table *of);
    void (*after_assign)(table *of, const plan *keys, bool resets);

    /* One of the table's writes has been acknowledged. */
    void (*acknowledged)(corf_comm *comm, table *of);

    /* Sends what the end of a step should. If it fails, the step has not ended. */
    corf_status (*end_step)(waiter *waiting);

    /* Sends all that is held back. */
    corf_status (*flush)(waiter *waiting);

    bool step_is_whole; /* it can be dropped, and its end waits for the acknowledgements */
    bool commits;       /* its end is reported to the coordinator, which commits it */
    bool has_copy;      /* a step's changes leave with the next exchange, not with the step */
} mode;

extern const mode mode_async, mode_sync, mode_half_async, mode_geo;

/* A prefetch that only asks the servers to have the rows at hand. */
corf_status prefetch_warm(corf_comm *comm, table *of, plan *keys);

#endif
