/* Turns the result of a CUDA call into a status and an error message. */
#pragma once

#include <cuda_runtime.h>

extern "C" {
#include "common/base/error.h"
}

static inline corf_status checked(cudaError_t result, const char *call)
{
    if (result == cudaSuccess)
        return CORF_OK;
    (void)cudaGetLastError(); /* Otherwise CUB would take it for a failure of its next launch. */
    return fail(result == cudaErrorMemoryAllocation ? CORF_NO_MEMORY : CORF_IO,
                "%s failed: %s (%s)", call, cudaGetErrorString(result), cudaGetErrorName(result));
}

#define CALL(function, ...) checked(function(__VA_ARGS__), #function)
