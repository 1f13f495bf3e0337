/* Message coalescing. Operations that have been dispatched wait in a bundle until the communicator
 * next sends. Those that can share a header are then packed into one RPC for each shard, or into
 * more where they exceed RPC_BYTES. So a call on many tables costs as many messages as one on a
 * single table. A table's writes keep their order, and reads follow all writes. */
#pragma once

#include "communicator/rpc/rpc.h"

typedef struct operation_list {
    operation *first, *last;
} operation_list;

/* A zeroed one is empty. */
typedef struct bundle {
    operation_list writes, reads;
    size_t bytes; /* Of the keys and values of all that have been added since it was empty. */
    uint64_t passes;
    piece *pieces;    /* The RPC that is being packed: room for MAX_FRAGMENTS, */
    uint32_t *counts; /* and its keys in each partition, which are all 0 between RPCs. */
} bundle;

corf_status bundle_open(bundle *self, size_t partitions);

/* Takes all operations out, which stay their callers'. */
void bundle_free(bundle *self);

static inline bool bundle_is_empty(const bundle *self)
{
    return self->writes.first == NULL && self->reads.first == NULL;
}

void bundle_add(bundle *self, operation *op);
void bundle_remove(bundle *self, operation *op);
void bundle_remove_writes(bundle *self);

/* Takes out the next operations that can travel together, and gives their RPCs, attached and in the
 * order in which they must be numbered. When memory is out, they stay. It must not be empty. */
corf_status bundle_pack(bundle *self, const run_list *runs, rpc **list);
