/* A pull goes from the servers into pinned memory, over the bus on a stream of its own, and into
 * the caller's arrays on the caller's stream. The caller has entered the device. */
#pragma once

#include "communicator/cuda/pushes.h"

/* One call of corf_cuda_pull(). */
typedef struct cuda_pull {
    cuda_device *device;
    corf_comm *comm;
    staging *uploads, *downloads; /* the pushes in `downloads` are flushed first */
    const corf_cuda_pull_request *requests;
    size_t count;
    gpu_stream stream;
} cuda_pull;

corf_status pulls_perform(const cuda_pull *pull);
