#include "communicator/cuda/runtime.h"

#include "communicator/cuda/cuda_call.cuh"

static corf_status explain_driver(void)
{
    int driver = 0;
    TRY(CALL(cudaDriverGetVersion, &driver));
    if (driver == 0)
        return fail(CORF_UNAVAILABLE, "no GPU can be used: NVIDIA's driver (libcuda.so.1) is not "
                                      "installed, or not visible in this container");
    return fail(CORF_UNAVAILABLE,
                "no GPU can be used: NVIDIA's driver is for CUDA %d.%d, and libcorf-cuda was built "
                "with CUDA %d.%d; update the driver, or build with an older toolkit",
                driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000,
                CUDART_VERSION % 1000 / 10);
}

corf_status gpu_count(int *count)
{
    cudaError_t result = cudaGetDeviceCount(count);
    corf_status status = checked(result, "cudaGetDeviceCount");
    if (result == cudaErrorInsufficientDriver)
        return explain_driver();
    if (result == cudaErrorNoDevice || (status == CORF_OK && *count == 0))
        return fail(CORF_UNAVAILABLE, "no GPU can be used: NVIDIA's driver finds none; see "
                                      "nvidia-smi and $CUDA_VISIBLE_DEVICES");
    return status == CORF_OK ? CORF_OK : fail_within(CORF_UNAVAILABLE, "no GPU can be used");
}

corf_status gpu_current(int *device)
{
    return CALL(cudaGetDevice, device);
}

corf_status gpu_choose(int device)
{
    return CALL(cudaSetDevice, device);
}

corf_status gpu_describe(char *text, size_t size)
{
    int device;
    TRY(gpu_current(&device));
    cudaDeviceProp about;
    TRY(CALL(cudaGetDeviceProperties, &about, device));
    snprintf(text, size, "%s (compute capability %d.%d)", about.name, about.major, about.minor);
    return CORF_OK;
}

corf_status gpu_synchronize(void)
{
    return checked(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
}

corf_status gpu_allocate(gpu_memory kind, size_t size, void **memory)
{
    corf_status status = kind == GPU_PINNED ? CALL(cudaHostAlloc, memory, size, cudaHostAllocMapped)
                                            : CALL(cudaMalloc, memory, size);
    if (status != CORF_OK)
        *memory = NULL;
    return fail_within(status, "cannot get %zu bytes of %s memory", size,
                       kind == GPU_PINNED ? "pinned" : "device");
}

corf_status gpu_free(gpu_memory kind, void *memory)
{
    if (memory == NULL)
        return CORF_OK;
    return kind == GPU_PINNED ? CALL(cudaFreeHost, memory) : CALL(cudaFree, memory);
}

corf_status gpu_owner(const void *memory, int *device)
{
    cudaPointerAttributes about;
    TRY(CALL(cudaPointerGetAttributes, &about, memory));
    if (about.type == cudaMemoryTypeDevice)
        *device = about.device;
    else if (about.type != cudaMemoryTypeUnregistered && about.devicePointer == memory)
        *device = GPU_ANY;
    else
        *device = GPU_NONE;
    return CORF_OK;
}

corf_status gpu_stream_new(gpu_stream *stream)
{
    return CALL(cudaStreamCreateWithFlags, stream, cudaStreamNonBlocking);
}

corf_status gpu_stream_free(gpu_stream stream)
{
    return stream == NULL ? CORF_OK : CALL(cudaStreamDestroy, stream);
}

corf_status gpu_stream_is_captured(gpu_stream stream, bool *captured)
{
    cudaStreamCaptureStatus capture;
    TRY(CALL(cudaStreamIsCapturing, stream, &capture));
    *captured = capture != cudaStreamCaptureStatusNone;
    return CORF_OK;
}

corf_status gpu_event_new(gpu_event *event)
{
    return CALL(cudaEventCreateWithFlags, event, cudaEventDisableTiming);
}

corf_status gpu_event_free(gpu_event event)
{
    return event == NULL ? CORF_OK : CALL(cudaEventDestroy, event);
}

corf_status gpu_event_is_done(gpu_event event, bool *done)
{
    cudaError_t result = cudaEventQuery(event);
    *done = result == cudaSuccess;
    if (result != cudaErrorNotReady)
        return checked(result, "cudaEventQuery");
    (void)cudaGetLastError();
    return CORF_OK;
}

corf_status gpu_record(gpu_event event, gpu_stream stream)
{
    return CALL(cudaEventRecord, event, stream);
}

corf_status gpu_follow(gpu_event event, gpu_stream stream)
{
    return CALL(cudaStreamWaitEvent, stream, event, 0);
}

corf_status gpu_copy(void *to, const void *from, size_t size, gpu_stream stream)
{
    return CALL(cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, stream);
}

corf_status gpu_fill(void *to, int byte, size_t size, gpu_stream stream)
{
    return CALL(cudaMemsetAsync, to, byte, size, stream);
}
