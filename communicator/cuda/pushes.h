/* Asynchronous pushes. Gradients are summed on the caller's stream, cross the bus on a stream of
 * their own, and are handed to the communicator by a later call. The caller has entered the
 * device. */
#pragma once

#include "communicator/cuda/shape.h"

/* A push is described as a pull is, but its `values` are only read. */
corf_status pushes_queue(cuda_device *device, staging *downloads,
                         const corf_cuda_pull_request *request, gpu_stream stream);

/* As corf_cuda_flush() and corf_cuda_drop_pushes(). */
corf_status pushes_flush(cuda_device *device, staging *downloads);
corf_status pushes_drop(staging *downloads);
