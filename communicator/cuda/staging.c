#include "communicator/cuda/staging.h"

corf_status twin_free(twin *memory)
{
    failure first = {CORF_OK};
    failure_keep(&first, gpu_free(GPU_PINNED, memory->host));
    failure_keep(&first, gpu_free(GPU_DEVICE, memory->device));
    *memory = (twin){0};
    return failure_raise(&first);
}

corf_status twin_resize(twin *memory, size_t host_size, size_t device_size)
{
    TRY(twin_free(memory));
    void *host;
    void *device;
    TRY(gpu_allocate(GPU_DEVICE, device_size, &device));
    corf_status status = gpu_allocate(GPU_PINNED, host_size, &host);
    if (status != CORF_OK) {
        TRY(gpu_free(GPU_DEVICE, device));
        return status;
    }
    *memory = (twin){host, device, host_size, device_size};
    return CORF_OK;
}

corf_status staging_init(staging *stage, size_t least_size)
{
    stage->least_size = gpu_aligned(least_size);
    return gpu_stream_new(&stage->stream);
}

corf_status staging_free(staging *stage)
{
    failure first = {CORF_OK};
    EACH (one, &stage->flying)
        failure_keep(&first, gpu_event_free(one->done));
    EACH (event, &stage->spare_events)
        failure_keep(&first, gpu_event_free(*event));
    failure_keep(&first, twin_free(&stage->halves[0]));
    failure_keep(&first, twin_free(&stage->halves[1]));
    failure_keep(&first, gpu_stream_free(stage->stream));
    staging_forget(stage);
    return failure_raise(&first);
}

void staging_forget(staging *stage)
{
    free(stage->flying.items);
    free(stage->spare_events.items);
    *stage = (staging){0};
}

static bool fits_in_current(const staging *stage, size_t size)
{
    return size <= stage->halves[stage->current].host_size - stage->used;
}

bool staging_has_room(const staging *stage, size_t size)
{
    /* The other half's transfers are the older ones. A half with none can be made to fit. */
    return stage->used == 0 || fits_in_current(stage, MAX(size, 1)) ||
           stage->flying.items[0].half == stage->current;
}

static corf_status make_spare_event(staging *stage)
{
    /* With room for every event among the spare ones, landing needs no memory. */
    if (!list_room(&stage->flying, 1) || !list_room(&stage->spare_events, stage->flying.count + 1))
        return fail_no_memory();
    if (stage->spare_events.count == 0) {
        TRY(gpu_event_new(&stage->spare_events.items[0]));
        stage->spare_events.count = 1;
    }
    return CORF_OK;
}

corf_status staging_reserve(staging *stage, size_t size, transfer *next)
{
    size = gpu_aligned(MAX(size, 1));
    TRY(make_spare_event(stage));
    if (stage->used > 0 && !fits_in_current(stage, size)) {
        stage->current ^= 1;
        stage->used = 0;
    }
    twin *half = &stage->halves[stage->current];
    if (!fits_in_current(stage, size)) {
        /* Freeing stops the whole device, so leave some room for batches that vary. */
        size_t larger =
            size <= stage->least_size ? stage->least_size : gpu_aligned(size + size / 8);
        TRY(twin_resize(half, larger, larger));
    }
    *next = (transfer){.host = half->host + stage->used,
                       .device = half->device + stage->used,
                       .size = size,
                       .half = stage->current,
                       .done = stage->spare_events.items[stage->spare_events.count - 1]};
    return CORF_OK;
}

void staging_depart(staging *stage, const transfer *next)
{
    stage->used += next->size;
    stage->spare_events.count--;
    stage->flying.items[stage->flying.count++] = *next;
}

void staging_land(staging *stage)
{
    stage->spare_events.items[stage->spare_events.count++] = stage->flying.items[0].done;
    list_remove(&stage->flying, 0, 1);
    if (stage->flying.count == 0)
        stage->used = 0;
}
