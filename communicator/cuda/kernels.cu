/* The only file with device code, and the only one that includes CUB, which is slow to compile. */
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "communicator/cuda/bodies.h"
#include "communicator/cuda/cuda_call.cuh"
#include "communicator/cuda/kernels.h"

#define DEFINE_KERNEL(name, job_type)                                                              \
    static __global__ void __launch_bounds__(BLOCK_THREADS)                                        \
        name##_kernel(const job_type job, size_t items)                                            \
    {                                                                                              \
        name##_thread(&job, items, blockIdx.x, threadIdx.x);                                       \
    }                                                                                              \
                                                                                                   \
    corf_status launch_##name(const job_type *job, size_t items, gpu_stream stream)                \
    {                                                                                              \
        if (items == 0)                                                                            \
            return CORF_OK;                                                                        \
        name##_kernel<<<grid_blocks(items), BLOCK_THREADS, 0, stream>>>(*job, items);              \
        return checked(cudaGetLastError(), "the launch of " #name);                                \
    }
EACH_KERNEL(DEFINE_KERNEL)

corf_status kernels_check(void)
{
    cudaFuncAttributes attributes;
    cudaError_t result = cudaFuncGetAttributes(&attributes, number_keys_kernel);
    corf_status status = checked(result, "cudaFuncGetAttributes");
    if (result != cudaErrorNoKernelImageForDevice && result != cudaErrorInvalidDeviceFunction &&
        result != cudaErrorUnsupportedPtxVersion)
        return status;
    char gpu[320];
    TRY(gpu_describe(gpu, sizeof gpu));
    return fail_within(CORF_UNAVAILABLE,
                       "libcorf-cuda has no kernels for the %s; build it with that in CUDA_ARCHS",
                       gpu);
}

/* With no memory, these two only set `*size`. */
static corf_status sort(const key_index *index, const uint64_t *keys, void *memory, size_t *size,
                        gpu_stream stream)
{
    return CALL(cub::DeviceRadixSort::SortPairs, memory, *size, keys, index->sorted, index->firsts,
                index->sources, (int)index->count, 0, 64, stream);
}

/* Not the inclusive sum, which spills registers on sm_90. */
static corf_status scan(const key_index *index, void *memory, size_t *size, gpu_stream stream)
{
    return CALL(cub::DeviceScan::ExclusiveSum, memory, *size, index->firsts, index->ranks,
                (int)index->count, stream);
}

corf_status kernels_scratch_size(uint32_t count, size_t *size)
{
    key_index index = {};
    index.count = count;
    size_t to_sort = 0;
    size_t to_scan = 0;
    TRY(sort(&index, NULL, NULL, &to_sort, NULL));
    TRY(scan(&index, NULL, &to_scan, NULL));
    *size = to_sort > to_scan ? to_sort : to_scan;
    return CORF_OK;
}

corf_status launch_sort(const key_index *index, const uint64_t *keys, scratch room,
                        gpu_stream stream)
{
    return sort(index, keys, room.memory, &room.size, stream);
}

corf_status launch_scan(const key_index *index, scratch room, gpu_stream stream)
{
    return scan(index, room.memory, &room.size, stream);
}
