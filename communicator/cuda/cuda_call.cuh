/* Turns the result of a call of CUDA's into a status and a sentence. */
#ifndef CORF_COMMUNICATOR_CUDA_CUDA_CALL_CUH
#define CORF_COMMUNICATOR_CUDA_CUDA_CALL_CUH

#include <cuda_runtime.h>

#include "communicator/cuda/runtime.h"

extern "C" {
#include "common/error.h"
}

static inline corf_status checked(cudaError_t result, const char *call)
{
    if (result == cudaSuccess)
        return CORF_OK;
    (void)cudaGetLastError(); /* or CUB would take it for a failure of its next launch */
    return fail(result == cudaErrorMemoryAllocation ? CORF_NO_MEMORY : CORF_IO,
                "%s failed: %s (%s)", call, cudaGetErrorString(result), cudaGetErrorName(result));
}

#define CALL(function, ...) checked(function(__VA_ARGS__), #function)

#endif
