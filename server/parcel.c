/* Nothing in a frame is used before it has been checked here. */
#include <inttypes.h>

#include "common/hash.h"
#include "server/state.h"

static corf_status check_runs(const shard *self, const parcel *opened)
{
    const uint64_t *keys = opened->keys.data;
    const run *runs = parcel_runs(opened);
    size_t first = 0;
    for (size_t i = 0; i < opened->run_count; i++) {
        run one = runs[i];
        if (one.partition >= self->partitions)
            return malformed("there is no partition %u", one.partition);
        if (i > 0 && one.partition <= runs[i - 1].partition)
            return malformed("its partitions are out of order");
        if (one.count > opened->key_count - first)
            return malformed("its runs have more keys than it has");
        uint32_t strays = 0;
        for (size_t k = first; k < first + one.count; k++)
            strays |= partition_of_key(keys[k], self->partitions) ^ one.partition;
        if (strays != 0)
            return malformed("a key is not of partition %u", one.partition);
        first += one.count;
    }
    return first == opened->key_count ? CORF_OK : malformed("it has keys beyond its runs");
}

corf_status parcel_open(const shard *self, const packet *received, slice keys, parcel *opened)
{
    slice runs = received->frames[0];
    if (received->frame_count < 2 || runs.size % sizeof(run) != 0 ||
        keys.size % sizeof(uint64_t) != 0)
        return malformed("its frames are not whole runs and whole keys");
    *opened = (parcel){.runs = runs,
                       .keys = keys,
                       .values = received->frames[2],
                       .run_count = runs.size / sizeof(run),
                       .key_count = keys.size / sizeof(uint64_t)};
    return check_runs(self, opened);
}

corf_status parcel_check_blocks(const parcel *opened, const table_spec *spec)
{
    const uint64_t *keys = opened->keys.data;
    for (size_t i = 0; spec->dense && i < opened->key_count; i++)
        if (keys[i] - spec->first_key >= spec->blocks)
            return malformed("table '%s' has no block with key %" PRIu64, spec->name, keys[i]);
    return CORF_OK;
}

static slice take_bytes(slice *rest, size_t size)
{
    if (size == 0)
        return (slice){0};
    slice taken = {rest->owner, rest->data, size};
    rest->data = (const uint8_t *)rest->data + size;
    rest->size -= size;
    return taken;
}

parcel parcel_take(parcel *rest, size_t runs)
{
    parcel part = {.run_count = runs};
    for (size_t i = 0; i < runs; i++)
        part.key_count += parcel_runs(rest)[i].count;
    bool all_keys = part.key_count == rest->key_count;
    size_t value_bytes =
        all_keys ? rest->values.size : rest->values.size / rest->key_count * part.key_count;
    part.runs = take_bytes(&rest->runs, runs * sizeof(run));
    part.keys = take_bytes(&rest->keys, part.key_count * sizeof(uint64_t));
    part.values = take_bytes(&rest->values, value_bytes);
    rest->run_count -= runs;
    rest->key_count -= part.key_count;
    return part;
}

corf_status parcel_of_mask(shard *self, const bool *mask, parcel *made)
{
    buffer *memory = buffer_take(self->out->pool, self->partitions * sizeof(run));
    if (memory == NULL)
        return fail_no_memory();
    size_t count = 0;
    for (uint32_t partition = 0; partition < self->partitions; partition++)
        if (mask[partition])
            ((run *)memory->data)[count++] = (run){.partition = partition};
    *made = (parcel){.runs = {memory, memory->data, count * sizeof(run)}, .run_count = count};
    return CORF_OK;
}

const bool *parcel_mask(shard *self, const parcel *of)
{
    memset(self->chosen, 0, self->partitions * sizeof *self->chosen);
    for (size_t i = 0; i < of->run_count; i++)
        self->chosen[parcel_runs(of)[i].partition] = true;
    return self->chosen;
}

parcel parcel_hold(const parcel *held)
{
    buffer_hold(held->runs.owner);
    buffer_hold(held->keys.owner);
    buffer_hold(held->values.owner);
    return *held;
}

void parcel_drop(parcel *dropped)
{
    slice_drop(&dropped->runs);
    slice_drop(&dropped->keys);
    slice_drop(&dropped->values);
}
