#include "communicator/rpc/encoding.h"

#include "communicator/rpc/write.h"

/* A message in the making. Its three arrays have an item for each piece. */
typedef struct draft {
    const rpc *request;
    cache_slots *cache;
    nanoseconds now;
    fragment *fragments;
    slice *keys, *values;
} draft;

static size_t index_of(const draft *self, const piece *part)
{
    return (size_t)(part - self->request->pieces);
}

static key_range range_of(const piece *part)
{
    const operation *op = part->operation;
    return (key_range){.plan = op->plan->serial,
                       .table = op->table->id,
                       .first = (uint32_t)part->first_key,
                       .count = (uint32_t)part->key_count};
}

/* A cancelled piece keeps its place as an empty fragment, so that a reply to any transmission has
 * the same shape. */
static void add_keys(const draft *self)
{
    const rpc *request = self->request;
    uint32_t any_table = rpc_operation(request)->table->id;
    for (size_t i = 0; i < request->piece_count; i++) {
        const piece *part = &request->pieces[i];
        const operation *op = part->operation;
        self->fragments[i] = (fragment){.table = op != NULL ? op->table->id : any_table};
        self->keys[i] = self->values[i] = (slice){0};
        if (op == NULL || op->plan == NULL)
            continue;
        self->fragments[i].count = (uint32_t)part->key_count;
        self->keys[i] = piece_share(part, op->plan->owner, op->plan->keys, sizeof(uint64_t));
    }
}

static void add_writes(const draft *self, const Wire__Write *header)
{
    bool may_name_keys = header->kind == WIRE__WRITE__KIND__PUSH && !self->request->was_sent;
    EACH_PIECE (part, self->request) {
        size_t i = index_of(self, part);
        self->values[i] = write_encode(part, &self->fragments[i]);
        if (may_name_keys &&
            cache_slots_claim(self->cache, range_of(part), &self->fragments[i], self->now))
            self->keys[i] = (slice){0};
    }
}

/* Returns the cache slot that the read asks for, or 0. */
static uint32_t ask_to_cache(const draft *self, buffer_pool *pool)
{
    buffer *memory = NULL;
    size_t count = 0;
    EACH_PIECE (part, self->request) {
        if (!piece_read(part)->caches_keys || part->key_count < LEAST_CACHED_KEYS)
            continue;
        if (memory == NULL)
            memory = buffer_take(pool, self->request->piece_count * sizeof(key_range));
        if (memory == NULL)
            return 0;
        key_range *range = (key_range *)memory->data + count++;
        *range = range_of(part);
        range->fragment = (uint16_t)index_of(self, part);
        self->fragments[range->fragment].flags |= FRAGMENT_CACHED;
    }
    return count > 0 ? cache_slots_reserve(self->cache, self->request->id, memory, count, self->now)
                     : 0;
}

/* The draft's values are held, even if it fails. */
static bool add_reads(const draft *self, Wire__Read *header)
{
    EACH_PIECE (part, self->request) {
        size_t i = index_of(self, part);
        if (!read_encode(part, header, &self->fragments[i], &self->values[i]))
            return false;
    }
    return true;
}

static bool join_frames(const draft *self, buffer_pool *pool, packet *message)
{
    size_t count = self->request->piece_count;
    for (size_t i = 0; i < count; i++)
        self->fragments[i].size = (uint32_t)self->values[i].size;
    if (!slices_join(pool, self->keys, count, &message->frames[1]) ||
        !slices_join(pool, self->values, count, &message->frames[2]))
        return false;
    message->frame_count = message->frames[2].size > 0 ? 3 : 2;
    return true;
}

static bool encode_write(const draft *self, Wire__RpcHeader *header, uint64_t server, outbox *out,
                         packet *message)
{
    Wire__Write write = write_header((const write_op *)rpc_operation(self->request));
    write.rpc = header;
    add_writes(self, &write);
    Wire__Envelope envelope = ENVELOPE(WRITE, write, &write);
    envelope.to = server;
    message->header = outbox_pack(out, &envelope);
    return join_frames(self, out->pool, message);
}

static bool encode_read(const draft *self, Wire__RpcHeader *header, uint64_t server, outbox *out,
                        packet *message)
{
    Wire__Read read = WIRE__READ__INIT;
    read.rpc = header;
    bool is_whole = add_reads(self, &read) && join_frames(self, out->pool, message);
    for (size_t i = 0; i < self->request->piece_count; i++)
        slice_drop(&self->values[i]);
    if (!is_whole)
        return false;
    read.cache_slot = ask_to_cache(self, out->pool);
    Wire__Envelope envelope = ENVELOPE(READ, read, &read);
    envelope.to = server;
    message->header = outbox_pack(out, &envelope);
    return true;
}

bool rpc_encode(const rpc *request, Wire__RpcHeader header, uint64_t server, cache_slots *cache,
                outbox *out, nanoseconds now, packet *message)
{
    size_t count = request->piece_count;
    size_t segment_bytes = request->segment_count * sizeof(segment);
    size_t frame_bytes = segment_bytes + count * sizeof(fragment);
    /* The lists of slices borrow the room behind the first frame. */
    buffer *memory = buffer_take(out->pool, frame_bytes + 2 * count * sizeof(slice));
    if (memory == NULL)
        return false;
    message->frames[0] = (slice){memory, memory->data, frame_bytes};
    memcpy(memory->data, request->segments, segment_bytes);
    slice *slices = (slice *)(memory->data + frame_bytes);
    draft self = {request, cache,         now, (fragment *)(memory->data + segment_bytes),
                  slices,  slices + count};
    header.fragments = (uint32_t)count;
    add_keys(&self);
    return (request->is_write ? encode_write : encode_read)(&self, &header, server, out, message);
}
