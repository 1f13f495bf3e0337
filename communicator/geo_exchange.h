/* GEO's exchange: a table's changes go to the servers, and their answer becomes the new base.
 * A table has one exchange in progress at most. These need the communicator's lock. */
#ifndef CORF_COMMUNICATOR_GEO_EXCHANGE_H
#define CORF_COMMUNICATOR_GEO_EXCHANGE_H

#include "communicator/comm.h"
#include "communicator/geo_copy.h"

/* Waits for the last exchange, then begins one. */
corf_status exchange_begin(waiter *waiting, table *of);

/* Takes the answer in, if it has come; with `wait`, when it has. */
corf_status exchange_absorb(waiter *waiting, table *of, bool wait);

/* A read of the given rows' values, with whether they are stored; not yet dispatched. */
corf_status exchange_new_read(corf_comm *comm, table *of, const uint32_t *places, size_t count,
                              uint8_t lacking, operation **read);

/* Gives each row of a whole read to `take`. */
corf_status exchange_take_rows(geo_copy *copy, const operation *read,
                               void (*take)(geo_copy *, uint32_t, const float *, bool));

#endif
