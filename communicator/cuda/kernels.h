/* Queues the kernels. kernels.cu runs the bodies of bodies.h on the GPU, and the tests' fake runs
 * them on the CPU. */
#pragma once

#include "communicator/cuda/jobs.h"
#include "communicator/cuda/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* launch_NAME() queues the kernel for each of `items`, which may be 0. It copies the job. */
#define DECLARE_LAUNCH(name, job_type)                                                             \
    corf_status launch_##name(const job_type *job, size_t items, gpu_stream stream);
EACH_KERNEL(DECLARE_LAUNCH)

/* Fails with CORF_UNAVAILABLE if the kernels were not compiled for the current device. */
corf_status kernels_check(void);

/* Device memory that the next two need for `count` keys, which is not 0. */
typedef struct scratch {
    void *memory;
    size_t size;
} scratch;

corf_status kernels_scratch_size(uint32_t count, size_t *size);

/* A stable sort of `keys` and `firsts` into `sorted` and `sources`. */
corf_status launch_sort(const key_index *index, const uint64_t *keys, scratch room,
                        gpu_stream stream);

/* The exclusive prefix sum of `firsts`, into `ranks`. */
corf_status launch_scan(const key_index *index, scratch room, gpu_stream stream);

#ifdef __cplusplus
}
#endif
