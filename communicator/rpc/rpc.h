/* One message to one shard, with pieces of any number of operations. They are all reads or all
 * writes, of one kind. It has a segment for each partition that they touch, and so takes one
 * sequence number there, however many tables it is for. */
#pragma once

#include "communicator/rpc/operation.h"

typedef struct rpc {
    buffer *owner; /* Holds the RPC, its pieces and its segments. */
    struct rpc *next;
    uint64_t id;
    uint32_t link;
    bool is_write;
    piece *pieces;
    size_t piece_count;
    size_t awaited; /* How many operations' pieces wait for its reply. */
    segment *segments;
    size_t segment_count;
    size_t bytes;  /* Of its keys and their rows, which is what the window counts. */
    uint32_t mark; /* The window's, when this was last sent. */
    bool is_in_flight, was_sent;
} rpc;

/* Goes over the pieces that have not been cancelled. */
#define EACH_PIECE(item, request)                                                                  \
    for (piece *item = rpc_next_piece(request, (request)->pieces); (item) != NULL;                 \
         (item) = rpc_next_piece(request, (item) + 1))

static inline piece *rpc_next_piece(const rpc *request, piece *from)
{
    for (; from < request->pieces + request->piece_count; from++)
        if (from->operation != NULL)
            return from;
    return NULL;
}

/* An operation that can stand for all of them in the message's header. */
static inline operation *rpc_operation(const rpc *request)
{
    return rpc_next_piece(request, request->pieces)->operation;
}

/* Makes one with room for so many pieces and segments, which the caller adds. NULL when memory is
 * out. */
rpc *rpc_new(buffer_pool *pool, uint32_t link, bool is_write, size_t pieces, size_t segments);

/* Makes the operations wait for it. Until then they know nothing of it. */
void rpc_attach(rpc *request);

/* Makes an operation stop waiting for its piece, which is then no longer sent. */
void rpc_withdraw(piece *part);

/* Makes all stop waiting, because it has been answered. They keep their pieces. */
void rpc_complete(rpc *request);

/* Withdraws whatever still waits for it, and frees it. It must not be on a link. */
void rpc_free(rpc *request);
void rpc_free_list(rpc *first);

/* Makes a list of RPCs with the same pieces and sequence numbers, each for the heads of its own
 * partitions. `heads` has the link of each partition. They are not attached yet. */
corf_status rpc_split(const rpc *request, const uint32_t *heads, rpc **list);
