/* One corf_cuda's use of its GPU. A call takes the lock and makes the device current, checks its
 * arguments, queues work, and waits for events within a time-out. */
#pragma once

#include <pthread.h>

#include "common/base/base.h"
#include "common/base/error.h"
#include "communicator/cuda/runtime.h"

typedef struct cuda_device {
    corf_cuda_options options;
    pid_t process;
    pthread_mutex_t lock; /* held for the whole of a call */
    int callers_device;
    failure broken;  /* why no more work may be queued */
    gpu_event joint; /* recorded and followed at once, to order two streams */
} cuda_device;

/* This library has its own copy of the error module. The first hands its error message to
 * corf_last_error(), and the second takes that of a call of corf.h. Both return `status`. */
corf_status cuda_export_error(corf_status status);
corf_status cuda_import_error(corf_status status);

/* Checks the options, which may be NULL. It asks nothing of the GPU that would need undoing. */
corf_status device_init(cuda_device *self, const corf_cuda_options *options);

/* The first takes the lock and makes the device current, and the second undoes that. Both export a
 * failure. A broken device can only be entered `to_close` it. */
corf_status device_enter(cuda_device *self, bool to_close);
corf_status device_leave(cuda_device *self, corf_status status);

/* ---- The rest may be called only between those two ---- */

/* Checks that there are kernels for the GPU, and creates `joint`, which the caller frees. */
corf_status device_prepare(cuda_device *self);

/* Takes and returns the result of queueing work. Once that has failed halfway, nobody knows which
 * memory is in use, so the device is broken and every later call fails too. */
corf_status device_queued(cuda_device *self, corf_status status);

/* Makes later work on `second` wait for what `first` has now. */
corf_status device_order(cuda_device *self, gpu_stream first, gpu_stream second);

corf_status device_is_done(cuda_device *self, gpu_event event, bool *done);

/* `what` names the work in the error message of a time-out or an interruption. */
corf_status device_wait(cuda_device *self, gpu_event event, const char *what);

/* Refuses a stream that is being captured into a graph. */
corf_status device_check_stream(gpu_stream stream);

/* Checks that the device can reach an array of `count` items. */
corf_status device_check_array(cuda_device *self, const char *what, const void *array, size_t count,
                               size_t item_size);
