/* Double buffering of the rows that cross the bus in one direction. There are two halves, each in
 * pinned memory and again on the device. Transfers fill one half while those of the other finish.
 * This module only does the accounting; its user queues the work and does the waiting. */
#pragma once

#include "common/base/error.h"
#include "common/base/list.h"
#include "communicator/cuda/runtime.h"

enum { GPU_ALIGNMENT = 256 };

static inline size_t gpu_aligned(size_t size)
{
    return divide_up(size, GPU_ALIGNMENT) * GPU_ALIGNMENT;
}

/* Pinned memory and device memory that belong together. A zeroed one is empty. */
typedef struct buffer_pair {
    char *host, *device;
    size_t host_size, device_size;
} buffer_pair;

/* Replaces the memory, which must be idle. A failure leaves it empty. */
corf_status buffer_pair_resize(buffer_pair *memory, size_t host_size, size_t device_size);
corf_status buffer_pair_free(buffer_pair *memory);

typedef struct gpu_transfer {
    char *host, *device;
    size_t size;
    unsigned half;
    gpu_event done; /* the user records it after the last work on this memory */

    /* These are only for a push, and its user fills them in. */
    corf_table *table; /* NULL once it is dropped */
    size_t count;      /* distinct keys, or a dense table's values */
    uint32_t dim;      /* 0 for a dense table */
} gpu_transfer;

typedef struct staging {
    gpu_stream stream; /* for the copies, so that they overlap the caller's kernels */
    size_t least_size;
    buffer_pair halves[2];
    unsigned current;
    size_t used;                  /* of the current half */
    LIST(gpu_transfer) in_flight; /* the oldest first */
    LIST(gpu_event) spare_events;
} staging;

/* Begin with a zeroed one. staging_free() is due even after a failure. */
corf_status staging_init(staging *self, size_t least_size);

/* All its work must be done. Leaves it zeroed. */
corf_status staging_free(staging *self);

/* Frees only the host's lists, for when the GPU cannot be asked or has not finished. */
void staging_forget(staging *self);

/* False while the oldest transfer must complete before another of `size` bytes can begin. */
bool staging_has_room(const staging *self, size_t size);

/* Finds memory for a transfer that has room. It is given out again unless staging_begin() is the
 * next call, which cannot fail. */
corf_status staging_reserve(staging *self, size_t size, gpu_transfer *next);
void staging_begin(staging *self, const gpu_transfer *next);

/* Retires the oldest transfer, whose event must be done. */
void staging_complete(staging *self);
