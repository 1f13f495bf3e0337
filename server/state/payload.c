#include "server/state/payload.h"

#include <inttypes.h>

#include "common/base/hash.h"
#include "common/numeric/partitioning.h"

static slice share_after(slice frame, slice previous, size_t size)
{
    const uint8_t *start = previous.data != NULL ? previous.data : frame.data;
    return (slice){frame.owner, start != NULL ? start + previous.size : NULL, size};
}

bool payload_next_fragment(const payload *self, table_payload *item)
{
    const fragment *first = payload_fragments(self);
    const fragment *next = item->fragment != NULL ? item->fragment + 1 : first;
    if (first == NULL || next == first + self->fragment_count)
        return false;
    *item =
        (table_payload){.fragment = next,
                        .keys = share_after(self->keys, item->keys, next->count * sizeof(uint64_t)),
                        .values = share_after(self->values, item->values, next->size)};
    return true;
}

corf_status payload_open(payload *self, const packet *received, size_t fragment_count)
{
    slice segments = received->frames[0];
    slice keys = received->frames[1];
    size_t fragment_bytes = fragment_count * sizeof(fragment);
    if (received->frame_count < 2 || segments.size % sizeof(segment) != 0 ||
        keys.size % sizeof(uint64_t) != 0)
        return malformed("its frames are not whole segments and whole keys");
    if (fragment_count > MAX_FRAGMENTS || fragment_bytes > segments.size)
        return malformed("it cannot have %zu fragments", fragment_count);
    *self = (payload){.segments = segments,
                      .keys = keys,
                      .values = received->frames[2],
                      .segment_count = (segments.size - fragment_bytes) / sizeof(segment),
                      .fragment_count = fragment_count,
                      .key_count = keys.size / sizeof(uint64_t)};
    return CORF_OK;
}

static corf_status check_segments(const payload *self, uint32_t partitions)
{
    const segment *segments = payload_segments(self);
    for (size_t i = 0; i < self->segment_count; i++) {
        if (segments[i].partition >= partitions)
            return malformed("there is no partition %u", segments[i].partition);
        if (i > 0 && segments[i].partition <= segments[i - 1].partition)
            return malformed("its partitions are out of order");
    }
    return CORF_OK;
}

static corf_status check_fragments(const payload *self)
{
    size_t keys = 0;
    size_t bytes = 0;
    for (size_t i = 0; i < self->fragment_count; i++) {
        keys += payload_fragments(self)[i].count;
        bytes += payload_fragments(self)[i].size;
    }
    if (keys > self->key_count)
        return malformed("its fragments have more keys than it has");
    if (keys < self->key_count)
        return malformed("it has keys beyond its fragments");
    if (self->fragment_count > 0 && bytes != self->values.size)
        return malformed("%zu bytes of values for fragments of %zu", self->values.size, bytes);
    return CORF_OK;
}

static corf_status check_keys(const table_payload *part, const bool *mask, uint32_t partitions)
{
    const uint64_t *keys = part->keys.data;
    bool is_sorted = true;
    bool is_listed = true;
    uint32_t previous = 0;
    uint32_t run[256];
    for (size_t done = 0; done < part->fragment->count; done += COUNT_OF(run)) {
        size_t count = MIN(part->fragment->count - done, COUNT_OF(run));
        partitions_of_keys(run, keys + done, count, partitions);
        for (size_t i = 0; i < count; i++) {
            is_sorted &= run[i] >= previous;
            is_listed &= mask[run[i]];
            previous = run[i];
        }
    }
    if (!is_listed)
        return malformed("a key is not of any of its partitions");
    return is_sorted ? CORF_OK : malformed("a table's keys are not sorted by partition");
}

corf_status payload_check(const payload *self, uint32_t partitions)
{
    TRY(check_segments(self, partitions));
    TRY(check_fragments(self));
    partition_mask mask;
    memset(mask, 0, partitions * sizeof *mask);
    payload_mark(self, mask);
    EACH_FRAGMENT (part, self)
        TRY(check_keys(&part, mask, partitions));
    return CORF_OK;
}

corf_status payload_check_blocks(const table_payload *self, const table_spec *spec)
{
    const uint64_t *keys = self->keys.data;
    for (size_t i = 0; spec->dense && i < self->fragment->count; i++)
        if (keys[i] - spec->first_key >= spec->blocks)
            return malformed("table '%s' has no block with key %" PRIu64, spec->name, keys[i]);
    return CORF_OK;
}

static size_t count_before(slice keys, uint32_t partition, uint32_t partitions)
{
    struct {
        const uint64_t *items;
        size_t count;
    } list = {keys.data, keys.size / sizeof(uint64_t)};
    size_t place;
    list_search(&list, place, key, partition_of_key(*key, partitions) < partition);
    return place;
}

static slice rows_between(slice whole, size_t count, size_t first, size_t end)
{
    if (first == end || whole.size == 0)
        return (slice){0};
    size_t row_bytes = whole.size / count;
    return (slice){whole.owner, (const uint8_t *)whole.data + first * row_bytes,
                   (end - first) * row_bytes};
}

void payload_narrow(slice *keys, slice *values, uint32_t first, uint32_t end, uint32_t partitions)
{
    size_t count = keys->size / sizeof(uint64_t);
    if (keys->data == NULL || count == 0)
        return;
    size_t first_key = count_before(*keys, first, partitions);
    size_t end_key = count_before(*keys, end, partitions);
    *keys = rows_between(*keys, count, first_key, end_key);
    *values = rows_between(*values, count, first_key, end_key);
}

/* `result` has its segments, and behind them room for as many fragments as `self` has. `keys` and
 * `values` have room for a slice of each. */
static bool cut_fragments(const payload *self, uint32_t partitions, slice *keys, slice *values,
                          payload *result)
{
    const segment *segments = payload_segments(result);
    uint32_t end = segments[result->segment_count - 1].partition + 1;
    fragment *fragments = (fragment *)(segments + result->segment_count);
    size_t count = 0;
    EACH_FRAGMENT (whole, self) {
        table_payload part = whole;
        payload_narrow(&part.keys, &part.values, segments->partition, end, partitions);
        /* A clear or a shrink never has keys. */
        if (part.keys.size == 0 && part.fragment->count > 0)
            continue;
        fragments[count] = *part.fragment;
        fragments[count].count = (uint32_t)(part.keys.size / sizeof(uint64_t));
        fragments[count].size = (uint32_t)part.values.size;
        result->key_count += fragments[count].count;
        keys[count] = part.keys;
        values[count++] = part.values;
    }
    result->fragment_count = count;
    result->segments.size += count * sizeof *fragments;
    buffer_pool *pool = result->segments.owner->pool;
    return slices_join(pool, keys, count, &result->keys) &&
           slices_join(pool, values, count, &result->values);
}

corf_status payload_cut(const payload *self, segment_run run, uint32_t partitions,
                        buffer_pool *pool, payload *result)
{
    ASSERT(run.count > 0 && run.first + run.count <= self->segment_count);
    if (run.count == self->segment_count) {
        *result = payload_hold(self);
        return CORF_OK;
    }
    size_t segment_bytes = run.count * sizeof(segment);
    size_t frame_bytes = segment_bytes + self->fragment_count * sizeof(fragment);
    buffer *memory = buffer_take(pool, frame_bytes + 2 * self->fragment_count * sizeof(slice));
    if (memory == NULL)
        return fail_no_memory();
    memcpy(memory->data, payload_segments(self) + run.first, segment_bytes);
    *result =
        (payload){.segments = {memory, memory->data, segment_bytes}, .segment_count = run.count};
    slice *slices = (slice *)(memory->data + frame_bytes);
    if (cut_fragments(self, partitions, slices, slices + self->fragment_count, result))
        return CORF_OK;
    payload_drop(result);
    return fail_no_memory();
}

static size_t skip(const payload *self, size_t place, const uint64_t *last, bool are_new)
{
    const segment *segments = payload_segments(self);
    while (place < self->segment_count &&
           (segments[place].sequence > last[segments[place].partition]) == are_new)
        place++;
    return place;
}

bool payload_next_new(const payload *self, const uint64_t *last, segment_run *run)
{
    run->first = skip(self, run->first + run->count, last, false);
    run->count = skip(self, run->first, last, true) - run->first;
    return run->count > 0;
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
    return *self;
}

void payload_drop(payload *self)
{
    slice_drop(&self->segments);
    slice_drop(&self->keys);
    slice_drop(&self->values);
}
