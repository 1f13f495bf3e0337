/* Pulls that give the sums of bags of rows, which the shards make if that takes fewer bytes. */
#ifndef CORF_COMMUNICATOR_POOLING_H
#define CORF_COMMUNICATOR_POOLING_H

#include "communicator/comm.h"

corf_status pooling_check(const corf_pull_request *request, const corf_bags *bags);

/* Before a read is dispatched: gives it `bags`, which must outlast it, if shards are to sum. */
void pooling_prepare(corf_comm *comm, operation *read, const corf_bags *bags);

/* Whether this shipment's shard sums. */
bool pooling_is_asked(const shipment *one);

/* Fills in the header, and makes the frame of the shipment's terms; it has no `owner` when memory
 * is out. */
slice pooling_ask(const shipment *one, Wire__Read *read, buffer_pool *pool);
corf_status pooling_take_reply(const shipment *answered, const packet *received);

/* From a whole read, whoever sums. Needs no lock. */
void pooling_deliver(const operation *read, const corf_bags *bags, float *sums);

#endif
