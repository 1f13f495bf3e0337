/* A corf_cuda and its lookups, and what their calls share. */
#ifndef CORF_COMMUNICATOR_CUDA_CONTEXT_H
#define CORF_COMMUNICATOR_CUDA_CONTEXT_H

#include <pthread.h>
#include <sys/types.h>

#include "communicator/cuda/kernels.h"
#include "communicator/cuda/staging.h"

struct corf_cuda_lookup {
    corf_cuda *cuda;
    twin memory;
    key_index index;
    bool is_set;
    gpu_event found; /* the summary and the distinct keys are on the host */
    gpu_event used;  /* all work on its memory: each use follows this, and records it again */
};

struct corf_cuda {
    corf_comm *comm;
    corf_cuda_options options;
    pid_t process;
    pthread_mutex_t lock; /* held for the whole of a call */
    int callers_device;
    failure broken;
    gpu_event joint; /* recorded and followed at once, to order two streams */
    staging uploads, downloads;
    LIST(corf_cuda_lookup *) lookups;
};

/* ---- calls.c ---- */

/* This library has a sentence of its own, which this hands to corf_last_error(). */
corf_status cuda_report(corf_status status);

/* The other way, for the result of a call of corf.h's. */
corf_status cuda_adopt(corf_status status);

/* For public functions. */
#define CUDA_REQUIRE(pointer)                                                                      \
    do {                                                                                           \
        if ((pointer) == NULL)                                                                     \
            return cuda_report(fail(CORF_INVALID, "%s: `%s` is NULL", __func__, #pointer));        \
    } while (0)

/* Takes the lock and makes the device current, and undoes that. Both report a failure. */
corf_status cuda_enter(corf_cuda *cuda);
corf_status cuda_leave(corf_cuda *cuda, corf_status status);

/* Takes the result of queueing work. Once that has failed halfway, nobody knows which memory is in
 * use, so every later call fails too. */
corf_status cuda_queued(corf_cuda *cuda, corf_status status);

/* Makes later work on `second` wait for what `first` has now. */
corf_status cuda_order(corf_cuda *cuda, gpu_stream first, gpu_stream second);

corf_status cuda_is_done(corf_cuda *cuda, gpu_event event, bool *done);
corf_status cuda_wait(corf_cuda *cuda, gpu_event event, const char *what);

corf_status cuda_check_stream(gpu_stream stream);

/* An array of `count` items of `item_size` bytes, which the device must be able to reach. */
corf_status cuda_check_array(corf_cuda *cuda, const char *what, const void *array, size_t count,
                             size_t item_size);

/* ---- shape.c ---- */

/* A pull or a push that has been checked. */
typedef struct shape {
    uint32_t dim;       /* 0 for a dense table */
    size_t count;       /* distinct keys, or a dense table's values */
    size_t bus_values;  /* floats that cross the bus */
    size_t user_values; /* in the caller's array */
} shape;

/* Waits for the lookup, if there is one. */
corf_status shape_of(corf_cuda *cuda, const corf_cuda_pull_request *request, const char *what,
                     shape *found);

/* ---- lookup.c ---- */

/* Waits until the summary and the distinct keys can be read. */
corf_status lookup_await(corf_cuda_lookup *lookup);

/* Its work must be done. */
corf_status lookup_free(corf_cuda_lookup *lookup);

/* ---- pushes.c ---- */

corf_status pushes_flush(corf_cuda *cuda);

#endif
