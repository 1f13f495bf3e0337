#include "communicator/collectives/ring.h"

#include "communicator/core/elements.h"

/* Chunks stay in the processor's cache, and enough of them keep the connections busy. */
enum { CHUNK_BYTES = 1 << 20, CHUNK_ALIGNMENT = 64, CHUNKS_IN_FLIGHT = 2, BACKLOG_BYTES = 4 << 20 };

/* A larger result would only push the chunks out of the cache. */
enum { CACHED_BYTES = 8 << 20 };

/* How the array is cut. This member starts the chunks first, first + stride, and so on. */
typedef struct ring_layout {
    size_t chunk_bytes, chunks, first, stride;
    uint32_t first_hop;
} ring_layout;

void ring_begin(ring *self, peer_group *group, const collective_call *call)
{
    *self = (ring){.group = group, .call = call, .is_in_place = call->input == call->output};
}

void ring_free(ring *self)
{
    slice_drop(&self->spare);
    free(self->swapped.items);
}

/* ---- Where the result goes ---- */

/* As memcpy(), but releases the lock for an array so large that heartbeats might be missed. */
static void copy_array(const ring *self, void *to, const void *from)
{
    comm_core *core = self->group->core;
    bool is_large = self->call->bytes > MIB;
    if (to == from)
        return;
    if (is_large) {
        core->driver->send(core->driver);
        lock_release(&core->lock);
    }
    memcpy(to, from, self->call->bytes);
    if (is_large)
        lock_acquire(&core->lock);
}

static corf_status allocate_spare(ring *self)
{
    return slice_allocate(&self->spare, self->group->core->out.pool, self->call->bytes);
}

static uint8_t *result_array(const ring *self)
{
    return self->spare.owner != NULL ? self->spare.owner->data : self->call->output;
}

corf_status ring_protect_input(ring *self)
{
    uintptr_t input = (uintptr_t)self->call->input;
    uintptr_t output = (uintptr_t)self->call->output;
    bool overlaps = input < output + self->call->bytes && output < input + self->call->bytes;
    bool stays_as_it_is = self->group->size == 1 && input == output;
    return overlaps && !stays_as_it_is ? allocate_spare(self) : CORF_OK;
}

void ring_restore_input(ring *self)
{
    ASSERT_UNLOCKED(self->group->core);
    EACH (range, &self->swapped)
        swap_bytes((uint8_t *)self->call->output + range->at, self->spare.owner->data + range->at,
                   range->size);
    self->swapped.count = 0;
    self->is_in_place = false;
}

void ring_keep_result(ring *self)
{
    if (self->spare.owner != NULL || self->call->bytes == 0)
        return;
    if (allocate_spare(self) == CORF_OK)
        copy_array(self, self->spare.owner->data, self->call->output);
    else
        core_end(self->group->core, CORF_NO_MEMORY);
}

void ring_deliver(ring *self)
{
    if (self->spare.owner != NULL && self->swapped.count == 0)
        copy_array(self, self->call->output, self->spare.data);
}

/* ---- Chunks ---- */

static byte_range range_of(const ring *self, const ring_layout *layout, size_t chunk)
{
    size_t at = chunk * layout->chunk_bytes;
    return (byte_range){at, MIN(layout->chunk_bytes, self->call->bytes - at)};
}

/* to = first op second. With no `first`, to = second. */
static void reduce(const ring *self, reduction task, size_t bytes, bool is_last)
{
    const call_signature *call = &self->call->signature;
    task.type = call->type;
    task.op = (corf_op)call->detail;
    task.count = bytes / element_size(call->type);
    task.divisor = is_last && call->detail == CORF_OP_MEAN ? self->group->size : 1;
    elements_reduce(&task);
}

/* Adds this member's values to the others'. A call in place sets its input aside as it reads it, so
 * the result can go straight to the caller's array, which saves a pass at the end. */
static void contribute(const ring *self, byte_range range, void *to, const void *others,
                       bool is_last)
{
    reduction task = {.to = to,
                      .first = others,
                      .second = (const uint8_t *)self->call->input + range.at,
                      .aside = self->is_in_place ? self->spare.owner->data + range.at : NULL};
    reduce(self, task, range.size, is_last);
}

static corf_status keep_chunk(ring *self, byte_range range, slice body)
{
    if (self->is_in_place && !list_push(&self->swapped, range))
        return fail_no_memory();
    uint8_t *result = self->is_in_place ? self->call->output : result_array(self);
    if (self->call->bytes > CACHED_BYTES)
        copy_past_cache(result + range.at, body.data, body.size);
    else
        memcpy(result + range.at, body.data, body.size);
    self->finished++;
    return CORF_OK;
}

/* Sends a chunk on its next hop, and keeps it if it is finished. */
static corf_status pass_on(ring *self, const ring_layout *layout, size_t chunk, uint32_t hop,
                           slice body)
{
    peer_group *group = self->group;
    if (hop < 2 * (group->size - 1)) {
        TRY(group_post(group, group->place + 1, PEER_HEADER(DATA, .chunk = chunk, .hop = hop),
                       body));
        group->core->driver->send(group->core->driver);
    }
    return hop >= group->size - 1 ? keep_chunk(self, range_of(self, layout, chunk), body) : CORF_OK;
}

static bool may_start(const ring *self, const ring_layout *layout)
{
    const peer_group *group = self->group;
    if (layout->first + self->started * layout->stride >= layout->chunks)
        return false;
    if (layout->first_hop == 0)
        return self->started - self->returned < CHUNKS_IN_FLIGHT;
    /* Nothing comes back to a broadcast's root, so it goes by what its neighbour has received. */
    const peer_stream *stream =
        peers_stream(group->peers, group_peer(group, group->place + 1)->incarnation);
    return stream == NULL || stream->posted - stream->acknowledged < BACKLOG_BYTES;
}

static corf_status start_chunk(ring *self, const ring_layout *layout)
{
    size_t chunk = layout->first + self->started * layout->stride;
    byte_range range = range_of(self, layout, chunk);
    slice body = {0};
    TRY(slice_allocate(&body, self->group->core->out.pool, range.size));
    contribute(self, range, body.owner->data, NULL, false);
    corf_status status = pass_on(self, layout, chunk, layout->first_hop, body);
    self->started++;
    slice_drop(&body);
    return status;
}

static corf_status take_chunk(ring *self, const ring_layout *layout, const peer_message *message)
{
    size_t size = self->group->size;
    size_t chunk = message->header.chunk;
    uint32_t hop = message->header.hop;
    slice body = message->body;
    byte_range range = range_of(self, layout, chunk);
    if (chunk >= layout->chunks || hop < layout->first_hop || hop >= 2 * (size - 1) ||
        body.size != range.size)
        return group_fail_malformed(self->group, self->group->place + size - 1);
    self->returned += hop == size - 1;
    if (hop < size - 1)
        contribute(self, range, (void *)body.data, body.data, hop == size - 2);
    else if (self->call->signature.kind == BROADCAST && self->is_in_place)
        copy_past_cache(self->spare.owner->data + range.at,
                        (const uint8_t *)self->call->input + range.at, range.size);
    return pass_on(self, layout, chunk, hop + 1, body);
}

static corf_status circulate(ring *self, waiter *waiting, const ring_layout *layout)
{
    peer_group *group = self->group;
    ASSERT(!self->is_in_place || self->spare.owner != NULL);
    size_t previous = group->place + group->size - 1;
    bool only_sends = layout->first_hop > 0 && layout->first == 0;
    while (self->finished < layout->chunks) {
        TRY(group_check_open(group));
        corf_status status;
        peer_message *message = NULL;
        if (may_start(self, layout))
            status = start_chunk(self, layout);
        else if ((message = group_take(group, previous, WIRE__PEER_HEADER__KIND__DATA)) != NULL)
            status = take_chunk(self, layout, message);
        else
            status = group_wait(group, waiting, only_sends ? group->place + 1 : previous,
                                AWAIT_PEERS, NEVER);
        message_free(message);
        if (status == CORF_NO_MEMORY)
            core_end(group->core, status); /* A chunk is lost, so no one could ever finish. */
        TRY(status);
    }
    return CORF_OK;
}

/* The array of the member in that place. In a group of one, nothing has been gathered. */
static const uint8_t *array_at(const ring *self, slice gathered, size_t place)
{
    const peer_group *group = self->group;
    if (gathered.owner == NULL)
        return self->call->input;
    size_t index = (group->place + group->size - place) % group->size;
    return gathered.owner->data + index * self->call->bytes;
}

corf_status ring_exchange(ring *self, waiter *waiting, slice gathered, size_t root)
{
    const peer_group *group = self->group;
    size_t bytes = self->call->bytes;
    bool reduces = self->call->signature.kind == ALLREDUCE;
    if (bytes == 0)
        return CORF_OK;
    if (gathered.owner != NULL || group->size == 1) {
        uint8_t *result = result_array(self);
        copy_array(self, result, array_at(self, gathered, reduces ? 0 : root));
        for (size_t place = 1; reduces && place < group->size; place++) {
            reduction task = {
                .to = result, .first = result, .second = array_at(self, gathered, place)};
            reduce(self, task, bytes, place == group->size - 1);
        }
        return CORF_OK;
    }
    size_t share = divide_up(divide_up(bytes, group->size), CHUNK_ALIGNMENT) * CHUNK_ALIGNMENT;
    size_t chunk_bytes = MIN(share, CHUNK_BYTES);
    size_t chunks = divide_up(bytes, chunk_bytes);
    ring_layout layout = {chunk_bytes, chunks, group->place, group->size, 0};
    if (!reduces)
        layout = (ring_layout){chunk_bytes, chunks, root == group->place ? 0 : chunks, 1,
                               (uint32_t)group->size - 1};
    return circulate(self, waiting, &layout);
}
