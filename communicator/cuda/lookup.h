/* A lookup deduplicates a batch's keys on the device, by a radix sort and a prefix sum, and keeps
 * the inverse indices for the pulls and pushes that follow. The caller has entered its device. */
#pragma once

#include "communicator/cuda/device.h"
#include "communicator/cuda/jobs.h"
#include "communicator/cuda/staging.h"

struct corf_cuda_lookup {
    cuda_device *device;
    buffer_pair memory;
    key_index index;
    bool is_set;
    gpu_event found; /* the summary and the distinct keys are on the host */
    gpu_event used;  /* all work on its memory: each use follows this, and records it again */
};

corf_status lookup_new(cuda_device *device, corf_cuda_lookup **result);

/* Its work must be done. */
corf_status lookup_free(corf_cuda_lookup *lookup);

/* As corf_cuda_lookup_set(). */
corf_status lookup_set(corf_cuda_lookup *lookup, const uint64_t *keys, size_t count,
                       const corf_cuda_lookup_options *options, gpu_stream stream);

/* Waits until the summary and the distinct keys can be read. */
corf_status lookup_await_keys(corf_cuda_lookup *lookup);

/* Waits until no queued work uses its memory. */
corf_status lookup_await_idle(corf_cuda_lookup *lookup);
