#include "communicator/cuda/lookup.h"

#include "common/base/sized.h"
#include "communicator/cuda/kernels.h"

corf_status lookup_new(cuda_device *device, corf_cuda_lookup **result)
{
    corf_cuda_lookup *lookup = calloc(1, sizeof *lookup);
    if (lookup == NULL)
        return fail_no_memory();
    lookup->device = device;
    corf_status status = gpu_event_new(&lookup->found);
    if (status == CORF_OK)
        status = gpu_event_new(&lookup->used);
    if (status == CORF_OK)
        *result = lookup;
    else
        TRY(lookup_free(lookup));
    return status;
}

corf_status lookup_free(corf_cuda_lookup *lookup)
{
    failure first = {CORF_OK};
    failure_keep(&first, buffer_pair_free(&lookup->memory));
    failure_keep(&first, gpu_event_free(lookup->found));
    failure_keep(&first, gpu_event_free(lookup->used));
    free(lookup);
    return failure_raise(&first);
}

corf_status lookup_await_idle(corf_cuda_lookup *lookup)
{
    return device_wait(lookup->device, lookup->used, "the last use of a lookup");
}

static corf_status check_bags(cuda_device *device, size_t count,
                              const corf_cuda_lookup_options *options)
{
    if (options->pooling == CORF_CUDA_POOL_NONE && (options->bags != 0 || options->offsets != NULL))
        return fail(CORF_INVALID, "bags need `pooling`");
    if (options->pooling == CORF_CUDA_POOL_NONE)
        return CORF_OK;
    if (options->bags > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "%zu bags are over the limit of 2^28 in one lookup", options->bags);
    if (options->bags == 0 && count > 0)
        return fail(CORF_INVALID, "%zu keys cannot be pooled into 0 bags", count);
    if (options->offsets != NULL)
        return device_check_array(device, "offsets", options->offsets, options->bags + 1,
                                  sizeof(int64_t));
    if (options->bags > 0 && count % options->bags != 0)
        return fail(CORF_INVALID, "%zu keys do not make %zu bags of one size; give `offsets`",
                    count, options->bags);
    return CORF_OK;
}

static corf_status check_keys(cuda_device *device, const uint64_t *keys, size_t count,
                              const corf_cuda_lookup_options *options)
{
    if ((unsigned)options->pooling > CORF_CUDA_POOL_MEAN)
        return fail(CORF_INVALID, "%d is no corf_cuda_pooling", (int)options->pooling);
    if (count > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "%zu keys are over the limit of 2^28 in one lookup", count);
    TRY(check_bags(device, count, options));
    return device_check_array(device, "keys", keys, count, sizeof *keys);
}

/* Takes the next `size` bytes of a buffer. With a NULL base, this only measures. */
static void *carve(char *base, size_t *used, size_t size)
{
    char *start = base == NULL ? NULL : base + *used;
    *used += gpu_aligned(size);
    return start;
}

/* Points the arrays into `memory`, and gives the sizes that they need. */
static buffer_pair lay_out(key_index *index, scratch *room, buffer_pair memory)
{
    buffer_pair need = {0};
    size_t count = index->count;
    size_t bags = index->bags;
    index->summary = carve(memory.host, &need.host_size, sizeof(key_summary));
    index->distinct = carve(memory.host, &need.host_size, count * sizeof(uint64_t));
    index->sorted = carve(memory.device, &need.device_size, count * sizeof(uint64_t));
    uint32_t **by_key[] = {&index->sources, &index->firsts, &index->ranks,
                           &index->places,  &index->begins, &index->ends};
    for (size_t i = 0; i < COUNT_OF(by_key); i++)
        *by_key[i] = carve(memory.device, &need.device_size, count * sizeof(uint32_t));
    index->edges = carve(memory.device, &need.device_size, (bags + 1) * sizeof(uint32_t));
    index->factors = carve(memory.device, &need.device_size, bags * sizeof(float));
    room->memory = carve(memory.device, &need.device_size, room->size);
    return need;
}

static corf_status make_room(corf_cuda_lookup *lookup, key_index *index, scratch *room)
{
    if (index->count > 0)
        TRY(kernels_scratch_size(index->count, &room->size));
    buffer_pair need = lay_out(index, room, (buffer_pair){0});
    buffer_pair *memory = &lookup->memory;
    if (need.host_size > memory->host_size || need.device_size > memory->device_size) {
        TRY(lookup_await_idle(lookup));
        lookup->is_set = false;
        /* Freeing stops the whole device, so leave some room for batches that vary. */
        TRY(buffer_pair_resize(memory, MAX(memory->host_size, need.host_size + need.host_size / 4),
                               MAX(memory->device_size, need.device_size + need.device_size / 4)));
    }
    ASSERT(need.host_size <= memory->host_size && need.device_size <= memory->device_size);
    lay_out(index, room, *memory);
    return CORF_OK;
}

static corf_status queue_search(corf_cuda_lookup *lookup, const uint64_t *keys, scratch room,
                                gpu_stream stream)
{
    const key_index *index = &lookup->index;
    size_t count = index->count;
    TRY(gpu_follow(lookup->used, stream));
    TRY(launch_number_keys(index, MAX(count, 1), stream));
    if (count > 0) {
        TRY(launch_sort(index, keys, room, stream));
        TRY(launch_mark_firsts(index, count, stream));
        TRY(launch_scan(index, room, stream));
        TRY(launch_place_keys(index, count, stream));
        TRY(launch_publish_keys(index, count, stream));
    }
    TRY(launch_measure_bags(index, index->bags, stream));
    TRY(gpu_record(lookup->found, stream));
    if (index->bags > 0)
        TRY(launch_find_bags(index, count, stream));
    return gpu_record(lookup->used, stream);
}

corf_status lookup_set(corf_cuda_lookup *lookup, const uint64_t *keys, size_t count,
                       const corf_cuda_lookup_options *options, gpu_stream stream)
{
    corf_cuda_lookup_options own = CORF_CUDA_LOOKUP_OPTIONS_INIT;
    if (options != NULL)
        TRY(sized_take(&own, sizeof own, options, "CORF_CUDA_LOOKUP_OPTIONS_INIT"));
    TRY(device_check_stream(stream));
    TRY(check_keys(lookup->device, keys, count, &own));
    key_index index = {.count = (uint32_t)count,
                       .bags = (uint32_t)own.bags,
                       .pooling = own.pooling,
                       .padded = own.padded,
                       .padding_key = own.padding_key,
                       .offsets = own.offsets};
    scratch room = {0};
    TRY(make_room(lookup, &index, &room));
    lookup->index = index;
    lookup->is_set = true;
    return device_queued(lookup->device, queue_search(lookup, keys, room, stream));
}

corf_status lookup_await_keys(corf_cuda_lookup *lookup)
{
    if (!lookup->is_set)
        return fail(CORF_INVALID, "the lookup has no keys: call corf_cuda_lookup_set() first");
    TRY(device_wait(lookup->device, lookup->found, "a lookup's keys"));
    if (lookup->index.summary->bad_offsets)
        return fail(CORF_INVALID, "the bags' offsets must run from 0 to the %u keys, and not fall",
                    lookup->index.count);
    return CORF_OK;
}
