#include "communicator/cuda/device.h"

#include <sched.h>
#include <time.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/sized.h"
#include "communicator/cuda/kernels.h"

static const uint64_t most_buffer_bytes = UINT64_C(1) << 40;

/* CUDA has no wait with a time-out, so a wait polls. It spins at first, as most waits are short. */
static const nanoseconds eager_time = 2 * MILLISECOND;
static const struct timespec sleep_time = {.tv_nsec = 50000};
static const nanoseconds interruption_check_interval = 50 * MILLISECOND;

corf_status cuda_export_error(corf_status status)
{
    return status == CORF_OK ? CORF_OK : corf_set_error(status, error_text());
}

corf_status cuda_import_error(corf_status status)
{
    return status == CORF_OK ? CORF_OK : fail(status, "%s", corf_last_error());
}

corf_status device_init(cuda_device *self, const corf_cuda_options *options)
{
    *self = (cuda_device){CORF_CUDA_OPTIONS_INIT, getpid(),
                          .lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP};
    corf_cuda_options *own = &self->options;
    if (options != NULL)
        TRY(sized_take(own, sizeof *own, options, "CORF_CUDA_OPTIONS_INIT"));
    if (!(own->timeout > 0))
        return fail(CORF_INVALID, "`timeout` must be over 0, not %g", own->timeout);
    if (own->buffer_bytes > most_buffer_bytes)
        return fail(CORF_INVALID, "`buffer_bytes` must be at most 2^40");
    int count;
    TRY(gpu_count(&count));
    if (own->device < -1 || own->device >= count)
        return fail(CORF_INVALID, "there is no GPU %d: this process sees %d, numbered from 0",
                    own->device, count);
    return own->device == -1 ? gpu_current(&own->device) : CORF_OK;
}

corf_status device_prepare(cuda_device *self)
{
    TRY(kernels_check());
    return gpu_event_new(&self->joint);
}

static corf_status lock_and_choose(cuda_device *self, bool to_close)
{
    if (self->process != getpid())
        return fail(CORF_FORKED, "this corf_cuda belongs to the parent of a fork, and CUDA does "
                                 "not work in the child");
    if (pthread_mutex_lock(&self->lock) != 0)
        return fail(CORF_INVALID, "a corf_cuda was called from within one of its own calls");
    corf_status status =
        fail_within(to_close ? CORF_OK : failure_raise(&self->broken),
                    "this corf_cuda can only be closed, since an earlier call broke off");
    if (status == CORF_OK)
        status = gpu_current(&self->callers_device);
    if (status == CORF_OK && self->callers_device != self->options.device)
        status = gpu_choose(self->options.device);
    if (status != CORF_OK)
        pthread_mutex_unlock(&self->lock);
    return status;
}

corf_status device_enter(cuda_device *self, bool to_close)
{
    return cuda_export_error(lock_and_choose(self, to_close));
}

corf_status device_leave(cuda_device *self, corf_status status)
{
    cuda_export_error(status);
    corf_status restored = CORF_OK;
    if (self->callers_device != self->options.device)
        restored = gpu_choose(self->callers_device);
    pthread_mutex_unlock(&self->lock);
    return status != CORF_OK ? status : cuda_export_error(restored);
}

corf_status device_queued(cuda_device *self, corf_status status)
{
    failure_keep(&self->broken, status);
    return status;
}

corf_status device_order(cuda_device *self, gpu_stream first, gpu_stream second)
{
    ASSERT(self->broken.status == CORF_OK);
    TRY(gpu_record(self->joint, first));
    return gpu_follow(self->joint, second);
}

corf_status device_is_done(cuda_device *self, gpu_event event, bool *done)
{
    return device_queued(self, gpu_event_is_done(event, done));
}

corf_status device_wait(cuda_device *self, gpu_event event, const char *what)
{
    const corf_cuda_options *options = &self->options;
    nanoseconds began = clock_now();
    nanoseconds check_at = began + interruption_check_interval;
    for (;;) {
        nanoseconds now = clock_now();
        bool done;
        TRY(device_is_done(self, event, &done));
        if (done)
            return CORF_OK;
        if (now - began >= from_seconds(options->timeout))
            return fail(CORF_TIMEOUT, "timed out after %.3g s waiting for GPU %d to get to %s",
                        options->timeout, options->device, what);
        if (options->interrupted != NULL && now >= check_at) {
            check_at = now + interruption_check_interval;
            if (options->interrupted(options->context))
                return fail(CORF_INTERRUPTED, "interrupted while waiting for GPU %d to get to %s",
                            options->device, what);
        }
        if (now - began < eager_time)
            sched_yield();
        else
            nanosleep(&sleep_time, NULL);
    }
}

corf_status device_check_stream(gpu_stream stream)
{
    bool captured;
    TRY(gpu_stream_is_captured(stream, &captured));
    if (captured)
        return fail(CORF_INVALID, "the stream is being captured, and a CUDA graph cannot talk to "
                                  "the servers: pull before the graph, and push after it");
    return CORF_OK;
}

corf_status device_check_array(cuda_device *self, const char *what, const void *array, size_t count,
                               size_t item_size)
{
    if (count == 0)
        return CORF_OK;
    if (array == NULL)
        return fail(CORF_INVALID, "the %s are NULL", what);
    if ((uintptr_t)array % item_size != 0)
        return fail(CORF_INVALID, "the %s are not aligned to %zu bytes", what, item_size);
    int owner;
    TRY(gpu_owner(array, &owner));
    if (owner == GPU_NONE)
        return fail(CORF_INVALID, "the %s are not in memory that a GPU can reach", what);
    if (owner != GPU_ANY && owner != self->options.device)
        return fail(CORF_INVALID, "the %s are on GPU %d, and this corf_cuda is for GPU %d", what,
                    owner, self->options.device);
    return CORF_OK;
}
