/* runtime.h and kernels.h on the CPU, as strict as CUDA is allowed to be.
 *
 * After fake_gpu_begin(), queued work runs late, and in any order that its streams and events
 * permit. Memory begins as garbage, and ends at a guard page. Without
 * that call, work runs at once on any memory, so that PyTorch's CPU tensors can pass for a GPU's.
 *
 * Misuse ends the program. One thread at a time may call. */
#pragma once

#include "common/base/base.h"
#include "communicator/cuda/kernels.h"

enum { FAKE_GPUS = 2 };

typedef struct fake_gpu_counts {
    size_t calls;
    size_t failing_call; /* if set: `calls` at the one that fails */
    size_t allocations;
    size_t copied_bytes;
    size_t live; /* allocations, streams and events */
} fake_gpu_counts;

extern fake_gpu_counts fake_gpu;

/* With this seed, the host also faults on device memory. That is too slow for all of them. */
enum { WALLED_SEED = 1 };

void fake_gpu_begin(uint64_t seed);

/* Forgets all work, and frees all that is still live. */
void fake_gpu_end(void);

/* A held stream stands still, as behind a long kernel. */
void fake_gpu_hold(gpu_stream stream, bool held);
void fake_gpu_capture(gpu_stream stream, bool captured);

/* ---- For fake_kernels.c ---- */

typedef struct fake_work fake_work;
struct fake_work {
    void (*run)(const fake_work *work);
    union {
        key_index key_index;
        row_job row_job;
    } job;
    void *to;
    const void *from;
    size_t count;
    int byte;
};

/* Counts a call, and fails if it is the failing one. */
corf_status fake_gpu_call(const char *name);

corf_status fake_gpu_queue(fake_work work, gpu_stream stream);

/* Ends the program unless a kernel could use this memory. Takes NULL. */
void fake_gpu_check_reach(const void *memory, size_t size);
