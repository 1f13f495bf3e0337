/* The memory through which rows cross the bus in one direction: two halves, each in pinned memory
 * and again on the device. Transfers fill one half while those of the other finish. This only keeps
 * the books; its user queues the work and does the waiting. */
#ifndef CORF_COMMUNICATOR_CUDA_STAGING_H
#define CORF_COMMUNICATOR_CUDA_STAGING_H

#include "common/error.h"
#include "common/list.h"
#include "communicator/cuda/runtime.h"

enum { GPU_ALIGNMENT = 256 };

static inline size_t gpu_aligned(size_t size)
{
    return divide_up(size, GPU_ALIGNMENT) * GPU_ALIGNMENT;
}

/* Pinned memory and device memory that belong together. A zeroed one is empty. */
typedef struct twin {
    char *host, *device;
    size_t host_size, device_size;
} twin;

/* Replaces the memory, which must be idle. A failure leaves it empty. */
corf_status twin_resize(twin *memory, size_t host_size, size_t device_size);
corf_status twin_free(twin *memory);

typedef struct transfer {
    char *host, *device;
    size_t size;
    unsigned half;
    gpu_event done; /* the user records it after the last work on this memory */

    /* A push */
    corf_table *table; /* NULL once it is dropped */
    size_t count;      /* distinct keys, or a dense table's values */
    uint32_t dim;      /* 0 for a dense table */
} transfer;

typedef struct staging {
    gpu_stream stream; /* for the copies, so that they overlap the caller's kernels */
    size_t least_size;
    twin halves[2];
    unsigned current;
    size_t used;           /* of the current half */
    LIST(transfer) flying; /* the oldest first */
    LIST(gpu_event) spare_events;
} staging;

/* Begin with a zeroed one. staging_free() is due even after a failure. */
corf_status staging_init(staging *stage, size_t least_size);

/* All its work must be done. Leaves it zeroed. */
corf_status staging_free(staging *stage);

/* Frees only the books, for when the GPU cannot be asked or has not finished. */
void staging_forget(staging *stage);

/* False while the oldest transfer must land before another of `size` bytes can begin. */
bool staging_has_room(const staging *stage, size_t size);

/* Finds memory for a transfer that has room. It is given out again unless staging_depart() is the
 * next call, which cannot fail. */
corf_status staging_reserve(staging *stage, size_t size, transfer *next);
void staging_depart(staging *stage, const transfer *next);

/* Forgets the oldest transfer, whose event is done. */
void staging_land(staging *stage);

#endif
