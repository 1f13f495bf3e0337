/* The kernels: what each is given, and how it is queued. kernels.cu runs the bodies of bodies.h
 * on the GPU, and the tests' fake runs them on the CPU. */
#ifndef CORF_COMMUNICATOR_CUDA_KERNELS_H
#define CORF_COMMUNICATOR_CUDA_KERNELS_H

#include "communicator/cuda/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What the host learns of a lookup. */
typedef struct key_summary {
    uint32_t distinct;
    uint32_t bad_offsets; /* 0 or 1 */
} key_summary;

#define NO_PLACE UINT32_MAX

/* A lookup's arrays. A key's position is where the caller put it. Its place is its number among the
 * distinct keys, in the order of first appearance. A run is the repeats of one key in `sorted`. */
typedef struct key_index {
    uint32_t count, bags;
    corf_cuda_pooling pooling;
    bool padded;
    uint64_t padding_key;
    const int64_t *offsets; /* the caller's, and so only for measure_bags */

    uint64_t *sorted;
    uint32_t *sources; /* beside `sorted`: the key's position; after find_bags, its bag */
    uint32_t *firsts;  /* by position: whether a key is new there; before that, the position */
    uint32_t *ranks;   /* by position: the sum of `firsts` before it */
    uint32_t *places;  /* by position; NO_PLACE for padding */
    uint32_t *begins, *ends; /* by place: the run */
    uint32_t *edges;         /* by bag, and one more: the position where it begins */
    float *factors;          /* by bag: 1 / its keys */

    key_summary *summary; /* pinned */
    uint64_t *distinct;   /* pinned; by place */
} key_index;

/* A push's verdict is the least of what its threads find. A NaN at index i of the gradients is
 * 2 i + 1, and an infinity there is 2 i. */
#define VERDICT_FINITE UINT64_MAX
#define VERDICT_OVERFLOW (UINT64_MAX - 1)

/* Between the caller's array and the float32 rows, by place, that cross the bus. */
typedef struct row_job {
    key_index index; /* not for a dense table */
    uint32_t dim;
    corf_type type;
    void *values;          /* a pull's */
    const void *gradients; /* a push's */
    float *rows;
    uint64_t *verdict; /* a push's */
} row_job;

/* Each kernel with its job. What an item is, bodies.h says. */
#define EACH_KERNEL(X)                                                                             \
    X(number_keys, key_index)                                                                      \
    X(mark_firsts, key_index)                                                                      \
    X(place_keys, key_index)                                                                       \
    X(publish_keys, key_index)                                                                     \
    X(measure_bags, key_index)                                                                     \
    X(find_bags, key_index)                                                                        \
    X(expand_rows, row_job)                                                                        \
    X(pool_rows, row_job)                                                                          \
    X(sum_gradients, row_job)                                                                      \
    X(narrow_values, row_job)                                                                      \
    X(widen_gradients, row_job)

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

/* From `firsts` to `ranks`. */
corf_status launch_scan(const key_index *index, scratch room, gpu_stream stream);

#ifdef __cplusplus
}
#endif

#endif
