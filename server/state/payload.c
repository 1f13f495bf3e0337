#include "server/state/payload.h"

#include <inttypes.h>

#include "common/base/hash.h"

static corf_status check_segments(const payload *self, uint32_t partitions)
{
    const uint64_t *keys = self->keys.data;
    const segment *segments = payload_segments(self);
    size_t first = 0;
    for (size_t i = 0; i < self->segment_count; i++) {
        uint32_t partition = segments[i].partition;
        if (partition >= partitions)
            return malformed("there is no partition %u", partition);
        if (i > 0 && partition <= segments[i - 1].partition)
            return malformed("its partitions are out of order");
        if (segments[i].count > self->key_count - first)
            return malformed("its segments have more keys than it has");
        size_t end = first + segments[i].count;
        uint32_t strays = 0;
        for (size_t k = first; k < end; k++)
            strays |= partition_of_key(keys[k], partitions) ^ partition;
        if (strays != 0)
            return malformed("a key is not of partition %u", partition);
        first = end;
    }
    return first == self->key_count ? CORF_OK : malformed("it has keys beyond its segments");
}

corf_status payload_open(payload *self, const packet *received, slice keys, uint32_t partitions)
{
    slice segments = received->frames[0];
    if (received->frame_count < 2 || segments.size % sizeof(segment) != 0 ||
        keys.size % sizeof(uint64_t) != 0)
        return malformed("its frames are not whole segments and whole keys");
    *self = (payload){.segments = segments,
                      .keys = keys,
                      .values = received->frames[2],
                      .segment_count = segments.size / sizeof(segment),
                      .key_count = keys.size / sizeof(uint64_t)};
    return check_segments(self, partitions);
}

corf_status payload_check_blocks(const payload *self, const table_spec *spec)
{
    const uint64_t *keys = self->keys.data;
    for (size_t i = 0; spec->dense && i < self->key_count; i++)
        if (keys[i] - spec->first_key >= spec->blocks)
            return malformed("table '%s' has no block with key %" PRIu64, spec->name, keys[i]);
    return CORF_OK;
}

static slice take_bytes(slice *rest, size_t size)
{
    if (size == 0)
        return (slice){0};
    slice front = {rest->owner, rest->data, size};
    rest->data = (const uint8_t *)rest->data + size;
    rest->size -= size;
    return front;
}

payload payload_take(payload *rest, size_t segment_count)
{
    ASSERT(segment_count <= rest->segment_count);
    payload front = {.segment_count = segment_count, .lookup = rest->lookup};
    rest->lookup = (slice){0};
    for (size_t i = 0; i < segment_count; i++)
        front.key_count += payload_segments(rest)[i].count;
    size_t value_bytes = front.key_count == rest->key_count
                             ? rest->values.size
                             : rest->values.size / rest->key_count * front.key_count;
    front.segments = take_bytes(&rest->segments, segment_count * sizeof(segment));
    front.keys = take_bytes(&rest->keys, front.key_count * sizeof(uint64_t));
    front.values = take_bytes(&rest->values, value_bytes);
    rest->segment_count -= segment_count;
    rest->key_count -= front.key_count;
    return front;
}

static size_t count_leading(const payload *self, const uint64_t *last, bool are_new)
{
    const segment *segments = payload_segments(self);
    size_t count = 0;
    while (count < self->segment_count &&
           (segments[count].sequence > last[segments[count].partition]) == are_new)
        count++;
    return count;
}

bool payload_take_new(payload *rest, const uint64_t *last, payload *run)
{
    size_t repeats = count_leading(rest, last, false);
    if (repeats == rest->segment_count)
        return false;
    if (repeats > 0)
        payload_take(rest, repeats);
    *run = payload_take(rest, count_leading(rest, last, true));
    return true;
}

bool payload_is_ahead(const payload *self, const uint64_t *last, uint64_t allowed)
{
    EACH_SEGMENT (segment, self)
        if (segment->sequence > last[segment->partition] + allowed)
            return true;
    return false;
}

slice payload_renumber(const payload *self, const uint64_t *last, buffer_pool *pool)
{
    slice copy = slice_copy(pool, self->segments.data, self->segments.size);
    segment *segments = (segment *)copy.data;
    for (size_t i = 0; copy.owner != NULL && i < self->segment_count; i++)
        segments[i].sequence = last[segments[i].partition];
    return copy;
}

bool *payload_mark(const payload *self, bool *mask)
{
    EACH_SEGMENT (segment, self)
        mask[segment->partition] = true;
    return mask;
}

payload payload_hold(const payload *self)
{
    buffer_hold(self->segments.owner);
    buffer_hold(self->keys.owner);
    buffer_hold(self->values.owner);
    buffer_hold(self->lookup.owner);
    return *self;
}

void payload_drop(payload *self)
{
    slice_drop(&self->segments);
    slice_drop(&self->keys);
    slice_drop(&self->values);
    slice_drop(&self->lookup);
}
