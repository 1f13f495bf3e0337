/* All that differs between the modes, as a table of functions. A mode is one file with one of
 * these, and one row in comm.c. No other code asks which mode it has.
 *
 * A client always has `mode_async`. Whether the job that it reads from commits steps is another
 * matter, which the view's `sync` tells. */
#pragma once

#include "communicator/tables/table.h"

/* Any function but push() and prefetch() may be NULL. */
typedef struct mode {
    step_kind steps;
    bool looks_ahead;      /* Its pulls may be served by reads that wait for a commit. */
    bool bounds_staleness; /* It follows corf_options.staleness. */

    /* Takes a call's writes, all of summed gradients or all of click counts, unless it fails. */
    corf_status (*push)(waiter *waiting, table_set *set, write_group group);

    /* Fills a read of values from local rows, in the servers' place. A mode that has this trains
     * locally: its changes leave with the next exchange, and not with their step. */
    corf_status (*pull)(waiter *waiting, table *self, read_op *read);

    corf_status (*prefetch)(table *self, plan *keys);

    /* Sends the queued pushes that a read from the servers, or an assignment, must follow. */
    void (*send_queued)(table *self);

    /* These surround a write that takes effect at once. `keys` is NULL for one that has none. */
    corf_status (*before_assign)(waiter *waiting, table *self);
    void (*after_assign)(table *self, const plan *keys, Wire__Write__Kind kind, bool succeeded);

    /* The table's write with this index has been acknowledged. */
    void (*acknowledged)(table *self, uint64_t write_index);

    /* Sends what the end of a step should. If it fails, the step has not ended. */
    corf_status (*end_step)(waiter *waiting, table_set *set);

    /* Sends all that is held back. */
    corf_status (*flush)(waiter *waiting, table_set *set);
} mode;

extern const mode mode_async, mode_sync, mode_half_async, mode_geo;

static inline bool mode_trains_locally(const mode *self)
{
    return self->pull != NULL;
}
