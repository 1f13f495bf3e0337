#include "communicator/rpc/rpc.h"

rpc *rpc_new(buffer_pool *pool, uint32_t link, bool is_write, size_t pieces, size_t segments)
{
    buffer *memory =
        buffer_take(pool, sizeof(rpc) + pieces * sizeof(piece) + segments * sizeof(segment));
    if (memory == NULL)
        return NULL;
    rpc *request = (rpc *)memory->data;
    *request = (rpc){.owner = memory, .link = link, .is_write = is_write};
    request->pieces = (piece *)(request + 1);
    request->segments = (segment *)(request->pieces + pieces);
    return request;
}

void rpc_attach(rpc *request)
{
    ASSERT(request->awaited == 0 && request->piece_count > 0 && request->segment_count > 0);
    EACH_PIECE (part, request) {
        operation *op = part->operation;
        part->rpc = request;
        part->owner = buffer_hold(request->owner);
        part->next = op->pieces;
        op->pieces = part;
        op->unanswered++;
        request->awaited++;
        request->bytes += part->key_count * (sizeof(uint64_t) + operation_row_bytes(op));
    }
}

void rpc_withdraw(piece *part)
{
    ASSERT(part->operation->unanswered > 0 && part->rpc->awaited > 0);
    part->operation->unanswered--;
    part->rpc->awaited--;
    part->operation = NULL;
}

void rpc_complete(rpc *request)
{
    EACH_PIECE (part, request) {
        ASSERT(part->operation->unanswered > 0);
        part->operation->unanswered--;
    }
    request->awaited = 0;
}

void rpc_free(rpc *request)
{
    if (request->awaited > 0)
        EACH_PIECE (part, request)
            rpc_withdraw(part);
    buffer_drop(request->owner);
}

void rpc_free_list(rpc *first)
{
    for (rpc *next; first != NULL; first = next) {
        next = first->next;
        rpc_free(first);
    }
}

/* Adds the share of a piece that lies in the RPC's partitions, if it has any. */
static void add_share(rpc *request, const piece *whole)
{
    const plan *keys = whole->operation->plan;
    piece share = {.operation = whole->operation, .continues = whole->continues};
    if (keys != NULL) {
        uint32_t first = request->segments[0].partition;
        uint32_t last = request->segments[request->segment_count - 1].partition;
        size_t end = MIN(whole->first_key + whole->key_count, keys->starts[last + 1]);
        share.first_key = MAX(whole->first_key, keys->starts[first]);
        if (end <= share.first_key)
            return;
        share.key_count = end - share.first_key;
    }
    request->pieces[request->piece_count++] = share;
}

corf_status rpc_split(const rpc *request, const uint32_t *heads, rpc **list)
{
    buffer_pool *pool = rpc_operation(request)->table->pool;
    rpc **end = list;
    *list = NULL;
    for (size_t first = 0, count; first < request->segment_count; first += count) {
        const segment *segments = request->segments + first;
        uint32_t link = heads[segments->partition];
        count = 1;
        while (first + count < request->segment_count && heads[segments[count].partition] == link)
            count++;
        rpc *share = rpc_new(pool, link, request->is_write, request->awaited, count);
        if (share == NULL) {
            rpc_free_list(*list);
            return fail_no_memory();
        }
        memcpy(share->segments, segments, count * sizeof *segments);
        share->segment_count = count;
        EACH_PIECE (part, request)
            add_share(share, part);
        if (share->piece_count == 0) {
            /* Its keys were all those of reads that have been cancelled. */
            ASSERT_RULE(6, !request->is_write);
            rpc_free(share);
            continue;
        }
        *end = share;
        end = &share->next;
    }
    return CORF_OK;
}
