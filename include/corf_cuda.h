/* Corf for trainers on NVIDIA GPUs: pulls into device memory, and pushes from it.
 *
 * Only distinct keys and their rows cross the bus. A call reads and writes the caller's arrays in
 * the order of the stream that it is given, as a kernel would, and returns without waiting for
 * that. A table ends with the bits that corf.h's calls would have given it.
 *
 * Failures are reported as in corf.h. An error from CUDA is CORF_IO or CORF_NO_MEMORY. If work was
 * being queued, the handle can then only be closed. Any thread may call, and calls on one
 * corf_cuda and its lookups take turns. A call leaves the thread's current device as it was.
 */
#ifndef CORF_CUDA_H
#define CORF_CUDA_H

#include <corf.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* A cudaStream_t or a CUstream needs no cast. NULL is the legacy default stream. */
typedef struct CUstream_st *corf_cuda_stream;

/* ---- One communicator's use of one GPU ---- */

typedef struct corf_cuda corf_cuda;

/* Begin with CORF_CUDA_OPTIONS_INIT. */
typedef struct corf_cuda_options {
    size_t size;
    int32_t device; /* -1: the calling thread's current one */
    double timeout; /* of each wait for the GPU, in seconds */
    /* Pulls and pushes are each double-buffered, with two buffers of this size, in pinned memory
     * and again on the device. They are allocated on first use, and grow for a call that needs
     * more. */
    uint64_t buffer_bytes;
    /* As in corf_options, for waits for the GPU. It must not call into this corf_cuda. */
    bool (*interrupted)(void *context);
    void *context;
} corf_cuda_options;

#define CORF_CUDA_OPTIONS_INIT                                                                     \
    {                                                                                              \
        sizeof(corf_cuda_options), -1, 300, UINT64_C(16) << 20, NULL, NULL                         \
    }

/* The same defaults for bindings. `size` is their sizeof(corf_cuda_options). */
void corf_cuda_options_init(corf_cuda_options *options, size_t size);

/* `options` may be NULL. CORF_UNAVAILABLE says what is lacking: a GPU, a driver, a newer driver,
 * or kernels for this GPU. */
corf_status corf_cuda_open(corf_comm *comm, const corf_cuda_options *options, corf_cuda **cuda);

/* Flushes, waits for the work that it queued, and frees the handle with its lookups, even if it
 * fails. Call it before corf_stop(). No other call on them may be in progress. Takes NULL. */
corf_status corf_cuda_close(corf_cuda *cuda);

/* ---- Lookups ----
 *
 * A lookup holds a batch's distinct keys and their inverse indices. It serves any number of
 * pulls and pushes, of any sparse tables and on any streams, and can then be set anew. */

typedef struct corf_cuda_lookup corf_cuda_lookup;

typedef enum corf_cuda_pooling {
    CORF_CUDA_POOL_NONE = 0, /* a row for each key */
    CORF_CUDA_POOL_SUM = 1,  /* a row for each bag: its rows, summed in order; zeros if none */
    CORF_CUDA_POOL_MEAN = 2, /* likewise, each row first multiplied by 1 / the bag's keys */
} corf_cuda_pooling;

/* Begin with CORF_CUDA_LOOKUP_OPTIONS_INIT. Every default is 0. */
typedef struct corf_cuda_lookup_options {
    size_t size;
    corf_cuda_pooling pooling;
    size_t bags;
    /* An array on the device, of bags + 1 offsets: bag b is the keys from offsets[b] up to
     * offsets[b + 1]. They run from 0 to the number of keys. NULL: the bags are all of one size. */
    const int64_t *offsets;
    bool padded;
    /* If `padded`, this key reads as zeros, is never pulled or pushed, and is no part of a mean. */
    uint64_t padding_key;
} corf_cuda_lookup_options;

#define CORF_CUDA_LOOKUP_OPTIONS_INIT                                                              \
    {                                                                                              \
        sizeof(corf_cuda_lookup_options), CORF_CUDA_POOL_NONE, 0, NULL, false, 0                   \
    }

void corf_cuda_lookup_options_init(corf_cuda_lookup_options *options, size_t size);

corf_status corf_cuda_lookup_open(corf_cuda *cuda, corf_cuda_lookup **lookup);

/* Waits for the work that uses the lookup, and frees it. If the wait fails, it is left for
 * corf_cuda_close(). Takes NULL. */
corf_status corf_cuda_lookup_close(corf_cuda_lookup *lookup);

/* Queues the search for the distinct ones among `keys`, which are on the device. `options` may be
 * NULL. The first call to use the lookup waits until the stream has got this far, and reports bad
 * offsets. So set it early: a batch ahead, or on the stream that loads the data. */
corf_status corf_cuda_lookup_set(corf_cuda_lookup *lookup, const uint64_t *keys, size_t count,
                                 const corf_cuda_lookup_options *options, corf_cuda_stream stream);

/* Gives the distinct keys in the order of their first appearance, for corf_prefetch() and the like.
 * They are on the host, and last until the lookup is set again or closed. */
corf_status corf_cuda_lookup_keys(corf_cuda_lookup *lookup, const uint64_t **keys, size_t *count);

/* ---- Pulling and pushing ----
 *
 * Values and gradients are on the device: `dim` of `type` for each of the lookup's keys or bags,
 * or the `count` of a dense table. `type` is CORF_FLOAT32, CORF_FLOAT16 or CORF_BFLOAT16; a pull
 * rounds to the nearest, ties to even. Tables hold float32, and all sums are made in it. */

/* A pull flushes, waits for the servers on the calling thread, and queues the rest. */
corf_status corf_cuda_pull_sparse(corf_cuda *cuda, corf_table *table, corf_cuda_lookup *lookup,
                                  void *values, corf_type type, corf_cuda_stream stream);
corf_status corf_cuda_pull_dense(corf_cuda *cuda, corf_table *table, void *values, size_t count,
                                 corf_type type, corf_cuda_stream stream);

typedef struct corf_cuda_pull_request {
    corf_table *table;
    corf_cuda_lookup *lookup; /* NULL for a dense table */
    void *values;
    size_t count; /* of a dense table; 0 for a sparse one */
    corf_type type;
} corf_cuda_pull_request;

/* Pulls from many tables in one round trip, as corf_pull() does. */
corf_status corf_cuda_pull(corf_cuda *cuda, const corf_cuda_pull_request *requests, size_t count,
                           corf_cuda_stream stream);

/* A push is queued, and the communicator knows nothing of it yet. A later push, pull or flush hands
 * it over, in order, and returns its failure, such as a NaN; that call then does nothing of its
 * own. A push waits for earlier ones only when both buffers are full. */
corf_status corf_cuda_push_sparse(corf_cuda *cuda, corf_table *table, corf_cuda_lookup *lookup,
                                  const void *gradients, corf_type type, corf_cuda_stream stream);
corf_status corf_cuda_push_dense(corf_cuda *cuda, corf_table *table, const void *gradients,
                                 size_t count, corf_type type, corf_cuda_stream stream);

/* Waits for the queued pushes and hands them to the communicator. Call it before whatever in corf.h
 * must come after them: corf_step(), corf_batches_next(), corf_flush(), corf_table_set_lr().
 * A refused push does not hold up the others. After CORF_TIMEOUT or CORF_INTERRUPTED the rest are
 * still queued, and calling it again goes on. */
corf_status corf_cuda_flush(corf_cuda *cuda);

/* Discards the pushes that are not yet handed over. Call it with corf_drop_step(). */
corf_status corf_cuda_drop_pushes(corf_cuda *cuda);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
