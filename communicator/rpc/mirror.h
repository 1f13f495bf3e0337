/* Sparing a dense pull the blocks that this communicator has, from an earlier pull or from the
 * answer to a push. These need the communicator's lock. */
#ifndef CORF_COMMUNICATOR_MIRROR_H
#define CORF_COMMUNICATOR_MIRROR_H

#include "communicator/comm.h"

typedef struct mirror mirror;

/* Before a dense read of values is dispatched: gives it `versions`, if its table is mirrored. */
corf_status mirror_prepare_read(waiter *waiting, operation *read);

/* Puts a shipment's blocks in the caller's array, from the reply or from the mirror. */
corf_status mirror_take_reply(const shipment *answered, const packet *received, buffer_pool *pool);

/* Before any write is dispatched: has it answered with the new values, where that pays. */
void mirror_prepare_write(corf_comm *comm, operation *write);
void mirror_take_answer(const shipment *answered, const packet *received);

void mirror_free(table *of);

#endif
