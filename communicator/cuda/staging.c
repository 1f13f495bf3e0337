#include "communicator/cuda/staging.h"

corf_status buffer_pair_free(buffer_pair *memory)
{
    failure first = {CORF_OK};
    failure_keep(&first, gpu_free(GPU_PINNED, memory->host));
    failure_keep(&first, gpu_free(GPU_DEVICE, memory->device));
    *memory = (buffer_pair){0};
    return failure_raise(&first);
}

corf_status buffer_pair_resize(buffer_pair *memory, size_t host_size, size_t device_size)
{
    TRY(buffer_pair_free(memory));
    void *host;
    void *device;
    TRY(gpu_allocate(GPU_DEVICE, device_size, &device));
    corf_status status = gpu_allocate(GPU_PINNED, host_size, &host);
    if (status != CORF_OK) {
        TRY(gpu_free(GPU_DEVICE, device));
        return status;
    }
    *memory = (buffer_pair){host, device, host_size, device_size};
    return CORF_OK;
}

corf_status staging_init(staging *self, size_t least_size)
{
    self->least_size = gpu_aligned(least_size);
    return gpu_stream_new(&self->stream);
}

corf_status staging_free(staging *self)
{
    failure first = {CORF_OK};
    EACH (transfer, &self->in_flight)
        failure_keep(&first, gpu_event_free(transfer->done));
    EACH (event, &self->spare_events)
        failure_keep(&first, gpu_event_free(*event));
    failure_keep(&first, buffer_pair_free(&self->halves[0]));
    failure_keep(&first, buffer_pair_free(&self->halves[1]));
    failure_keep(&first, gpu_stream_free(self->stream));
    staging_forget(self);
    return failure_raise(&first);
}

void staging_forget(staging *self)
{
    free(self->in_flight.items);
    free(self->spare_events.items);
    *self = (staging){0};
}

static bool fits_in_current(const staging *self, size_t size)
{
    return size <= self->halves[self->current].host_size - self->used;
}

bool staging_has_room(const staging *self, size_t size)
{
    /* The other half's transfers are the older ones. A half with none can be made to fit. */
    return self->used == 0 || fits_in_current(self, MAX(size, 1)) ||
           self->in_flight.items[0].half == self->current;
}

static corf_status make_spare_event(staging *self)
{
    /* With room for every event among the spare ones, completing a transfer needs no memory. */
    if (!list_room(&self->in_flight, 1) ||
        !list_room(&self->spare_events, self->in_flight.count + 1))
        return fail_no_memory();
    if (self->spare_events.count == 0) {
        TRY(gpu_event_new(&self->spare_events.items[0]));
        self->spare_events.count = 1;
    }
    return CORF_OK;
}

corf_status staging_reserve(staging *self, size_t size, gpu_transfer *next)
{
    ASSERT(staging_has_room(self, size));
    size = gpu_aligned(MAX(size, 1));
    TRY(make_spare_event(self));
    if (self->used > 0 && !fits_in_current(self, size)) {
        self->current ^= 1;
        self->used = 0;
    }
    buffer_pair *half = &self->halves[self->current];
    if (!fits_in_current(self, size)) {
        /* Freeing stops the whole device, so leave some room for batches that vary. */
        size_t larger = size <= self->least_size ? self->least_size : gpu_aligned(size + size / 8);
        TRY(buffer_pair_resize(half, larger, larger));
    }
    *next = (gpu_transfer){.host = half->host + self->used,
                           .device = half->device + self->used,
                           .size = size,
                           .half = self->current,
                           .done = self->spare_events.items[self->spare_events.count - 1]};
    return CORF_OK;
}

void staging_begin(staging *self, const gpu_transfer *next)
{
    ASSERT(next->half == self->current && fits_in_current(self, next->size));
    self->used += next->size;
    self->spare_events.count--;
    self->in_flight.items[self->in_flight.count++] = *next;
}

void staging_complete(staging *self)
{
    ASSERT(self->in_flight.count > 0 && self->spare_events.count < self->spare_events.capacity);
    self->spare_events.items[self->spare_events.count++] = self->in_flight.items[0].done;
    list_remove(&self->in_flight, 0, 1);
    if (self->in_flight.count == 0)
        self->used = 0;
}
