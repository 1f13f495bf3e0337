/* All that the library asks of CUDA's runtime. runtime.cu passes it on and checks every result; the
 * tests have a fake. Each call is about the calling thread's current device. */
#pragma once

#include "corf_cuda.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef corf_cuda_stream gpu_stream;
typedef struct CUevent_st *gpu_event;

/* Fails with CORF_UNAVAILABLE, and the reason, unless there is at least one. */
corf_status gpu_count(int *count);
corf_status gpu_current(int *device);
corf_status gpu_choose(int device);

/* As "NVIDIA A100 (compute capability 8.0)". */
corf_status gpu_describe(char *text, size_t size);

/* Waits for all streams, however long that takes. */
corf_status gpu_synchronize(void);

/* Kernels can also reach pinned memory, at the same address. */
typedef enum gpu_memory { GPU_DEVICE, GPU_PINNED } gpu_memory;

corf_status gpu_allocate(gpu_memory kind, size_t size, void **memory);

/* No queued work may still use it. This and the other destructors take NULL. */
corf_status gpu_free(gpu_memory kind, void *memory);

/* The device that holds `memory`, or one of these. */
enum { GPU_ANY = -1, GPU_NONE = -2 };
corf_status gpu_owner(const void *memory, int *device);

/* The stream does not wait for the default one. */
corf_status gpu_stream_new(gpu_stream *stream);
corf_status gpu_stream_free(gpu_stream stream);
corf_status gpu_stream_is_captured(gpu_stream stream, bool *captured);

/* An event stands for the work before its latest gpu_record(), and is done if there was none. */
corf_status gpu_event_new(gpu_event *event);
corf_status gpu_event_free(gpu_event event);
corf_status gpu_event_is_done(gpu_event event, bool *done);

/* These queue work and return. Copies are between pinned and device memory, either way. */
corf_status gpu_record(gpu_event event, gpu_stream stream);
corf_status gpu_follow(gpu_event event, gpu_stream stream);
corf_status gpu_copy(void *to, const void *from, size_t size, gpu_stream stream);
corf_status gpu_fill(void *to, int byte, size_t size, gpu_stream stream);

#ifdef __cplusplus
}
#endif
