/* Lookups: finding a batch's distinct keys on the device. */
#include "common/sized.h"
#include "communicator/cuda/context.h"

static corf_status open_lookup(corf_cuda *cuda, corf_cuda_lookup **lookup)
{
    corf_cuda_lookup *made = list_room(&cuda->lookups, 1) ? calloc(1, sizeof *made) : NULL;
    if (made == NULL)
        return fail_no_memory();
    made->cuda = cuda;
    corf_status status = gpu_event_new(&made->found);
    if (status == CORF_OK)
        status = gpu_event_new(&made->used);
    if (status != CORF_OK) {
        TRY(lookup_free(made));
        return status;
    }
    *lookup = cuda->lookups.items[cuda->lookups.count++] = made;
    return CORF_OK;
}

corf_status corf_cuda_lookup_open(corf_cuda *cuda, corf_cuda_lookup **lookup)
{
    CUDA_REQUIRE(lookup);
    *lookup = NULL;
    CUDA_REQUIRE(cuda);
    TRY(cuda_enter(cuda));
    return cuda_leave(cuda, open_lookup(cuda, lookup));
}

corf_status lookup_free(corf_cuda_lookup *lookup)
{
    failure first = {CORF_OK};
    failure_keep(&first, twin_free(&lookup->memory));
    failure_keep(&first, gpu_event_free(lookup->found));
    failure_keep(&first, gpu_event_free(lookup->used));
    free(lookup);
    return failure_raise(&first);
}

static corf_status close_lookup(corf_cuda *cuda, corf_cuda_lookup *lookup)
{
    TRY(cuda_wait(cuda, lookup->used, "the last use of a lookup"));
    size_t at = 0;
    while (cuda->lookups.items[at] != lookup)
        at++;
    list_remove(&cuda->lookups, at, 1);
    return lookup_free(lookup);
}

corf_status corf_cuda_lookup_close(corf_cuda_lookup *lookup)
{
    if (lookup == NULL)
        return CORF_OK;
    corf_cuda *cuda = lookup->cuda;
    TRY(cuda_enter(cuda));
    return cuda_leave(cuda, close_lookup(cuda, lookup));
}

static corf_status check_bags(corf_cuda *cuda, size_t count, const corf_cuda_lookup_options *given)
{
    if (given->pooling == CORF_CUDA_POOL_NONE && (given->bags != 0 || given->offsets != NULL))
        return fail(CORF_INVALID, "bags need `pooling`");
    if (given->pooling == CORF_CUDA_POOL_NONE)
        return CORF_OK;
    if (given->bags > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "%zu bags are over the limit of 2^28 in one lookup", given->bags);
    if (given->bags == 0 && count > 0)
        return fail(CORF_INVALID, "%zu keys cannot be pooled into 0 bags", count);
    if (given->offsets != NULL)
        return cuda_check_array(cuda, "offsets", given->offsets, given->bags + 1, sizeof(int64_t));
    if (given->bags > 0 && count % given->bags != 0)
        return fail(CORF_INVALID, "%zu keys do not make %zu bags of one size; give `offsets`",
                    count, given->bags);
    return CORF_OK;
}

static corf_status check_keys(corf_cuda *cuda, const uint64_t *keys, size_t count,
                              const corf_cuda_lookup_options *given)
{
    if ((unsigned)given->pooling > CORF_CUDA_POOL_MEAN)
        return fail(CORF_INVALID, "%d is no corf_cuda_pooling", (int)given->pooling);
    if (count > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "%zu keys are over the limit of 2^28 in one lookup", count);
    TRY(check_bags(cuda, count, given));
    return cuda_check_array(cuda, "keys", keys, count, sizeof *keys);
}

/* With a NULL base, this only measures. */
static void *carve(char *base, size_t *used, size_t size)
{
    char *piece = base == NULL ? NULL : base + *used;
    *used += gpu_aligned(size);
    return piece;
}

/* Points the arrays into `memory`, and gives the sizes that they need. */
static twin lay_out(key_index *index, scratch *room, twin memory)
{
    twin need = {0};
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
    twin need = lay_out(index, room, (twin){0});
    twin *memory = &lookup->memory;
    if (need.host_size > memory->host_size || need.device_size > memory->device_size) {
        TRY(cuda_wait(lookup->cuda, lookup->used, "the last use of a lookup"));
        lookup->is_set = false;
        /* Freeing stops the whole device, so leave some room for batches that vary. */
        TRY(twin_resize(memory, MAX(memory->host_size, need.host_size + need.host_size / 4),
                        MAX(memory->device_size, need.device_size + need.device_size / 4)));
    }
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

static corf_status set(corf_cuda_lookup *lookup, const uint64_t *keys, size_t count,
                       const corf_cuda_lookup_options *given, gpu_stream stream)
{
    TRY(cuda_check_stream(stream));
    TRY(check_keys(lookup->cuda, keys, count, given));
    key_index index = {.count = (uint32_t)count,
                       .bags = (uint32_t)given->bags,
                       .pooling = given->pooling,
                       .padded = given->padded,
                       .padding_key = given->padding_key,
                       .offsets = given->offsets};
    scratch room = {0};
    TRY(make_room(lookup, &index, &room));
    lookup->index = index;
    lookup->is_set = true;
    return cuda_queued(lookup->cuda, queue_search(lookup, keys, room, stream));
}

corf_status corf_cuda_lookup_set(corf_cuda_lookup *lookup, const uint64_t *keys, size_t count,
                                 const corf_cuda_lookup_options *options, corf_cuda_stream stream)
{
    CUDA_REQUIRE(lookup);
    corf_cuda_lookup_options own = CORF_CUDA_LOOKUP_OPTIONS_INIT;
    TRY(cuda_enter(lookup->cuda));
    corf_status status =
        options != NULL ? sized_take(&own, sizeof own, options, "CORF_CUDA_LOOKUP_OPTIONS_INIT")
                        : CORF_OK;
    if (status == CORF_OK)
        status = set(lookup, keys, count, &own, stream);
    return cuda_leave(lookup->cuda, status);
}

corf_status lookup_await(corf_cuda_lookup *lookup)
{
    if (!lookup->is_set)
        return fail(CORF_INVALID, "the lookup has no keys: call corf_cuda_lookup_set() first");
    TRY(cuda_wait(lookup->cuda, lookup->found, "a lookup's keys"));
    if (lookup->index.summary->bad_offsets)
        return fail(CORF_INVALID, "the bags' offsets must run from 0 to the %u keys, and not fall",
                    lookup->index.count);
    return CORF_OK;
}

corf_status corf_cuda_lookup_keys(corf_cuda_lookup *lookup, const uint64_t **keys, size_t *count)
{
    CUDA_REQUIRE(lookup);
    CUDA_REQUIRE(keys);
    CUDA_REQUIRE(count);
    TRY(cuda_enter(lookup->cuda));
    corf_status status = lookup_await(lookup);
    if (status == CORF_OK) {
        *keys = lookup->index.distinct;
        *count = lookup->index.summary->distinct;
    }
    return cuda_leave(lookup->cuda, status);
}
