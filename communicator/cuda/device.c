/* What every call does: enter, check its arguments, wait within a deadline, leave. */
#include <sched.h>
#include <time.h>
#include <unistd.h>

#include "common/clock.h"
#include "communicator/cuda/context.h"

/* CUDA has no wait with a time-out, so a wait polls: eagerly at first, as most are short. */
static const nanoseconds eager_time = 2 * MILLISECOND;
static const struct timespec nap = {.tv_nsec = 50000};
static const nanoseconds ask_every = 50 * MILLISECOND;

corf_status cuda_report(corf_status status)
{
    return status == CORF_OK ? CORF_OK : corf_set_error(status, error_text());
}

corf_status cuda_adopt(corf_status status)
{
    return status == CORF_OK ? CORF_OK : fail(status, "%s", corf_last_error());
}

static corf_status lock_and_choose(corf_cuda *cuda)
{
    if (cuda->process != getpid())
        return fail(CORF_FORKED, "this corf_cuda belongs to the parent of a fork, and CUDA does "
                                 "not work in the child");
    if (pthread_mutex_lock(&cuda->lock) != 0)
        return fail(CORF_INVALID, "a corf_cuda was called from within one of its own calls");
    corf_status status = failure_raise(&cuda->broken);
    if (status != CORF_OK)
        error_prefix("this corf_cuda can only be closed, since an earlier call broke off");
    if (status == CORF_OK)
        status = gpu_current(&cuda->callers_device);
    if (status == CORF_OK && cuda->callers_device != cuda->options.device)
        status = gpu_choose(cuda->options.device);
    if (status != CORF_OK)
        pthread_mutex_unlock(&cuda->lock);
    return status;
}

corf_status cuda_enter(corf_cuda *cuda)
{
    return cuda_report(lock_and_choose(cuda));
}

corf_status cuda_leave(corf_cuda *cuda, corf_status status)
{
    cuda_report(status);
    corf_status restored = CORF_OK;
    if (cuda->callers_device != cuda->options.device)
        restored = gpu_choose(cuda->callers_device);
    pthread_mutex_unlock(&cuda->lock);
    return status != CORF_OK ? status : cuda_report(restored);
}

corf_status cuda_queued(corf_cuda *cuda, corf_status status)
{
    failure_keep(&cuda->broken, status);
    return status;
}

corf_status cuda_order(corf_cuda *cuda, gpu_stream first, gpu_stream second)
{
    TRY(gpu_record(cuda->joint, first));
    return gpu_follow(cuda->joint, second);
}

corf_status cuda_is_done(corf_cuda *cuda, gpu_event event, bool *done)
{
    return cuda_queued(cuda, gpu_event_is_done(event, done));
}

corf_status cuda_wait(corf_cuda *cuda, gpu_event event, const char *what)
{
    const corf_cuda_options *options = &cuda->options;
    nanoseconds began = clock_now();
    nanoseconds ask_at = began + ask_every;
    for (;;) {
        nanoseconds now = clock_now();
        bool done;
        TRY(cuda_is_done(cuda, event, &done));
        if (done)
            return CORF_OK;
        if (now - began >= from_seconds(options->timeout))
            return fail(CORF_TIMEOUT, "timed out after %.3g s waiting for GPU %d to get to %s",
                        options->timeout, options->device, what);
        if (options->interrupted != NULL && now >= ask_at) {
            ask_at = now + ask_every;
            if (options->interrupted(options->context))
                return fail(CORF_INTERRUPTED, "interrupted while waiting for GPU %d to get to %s",
                            options->device, what);
        }
        if (now - began < eager_time)
            sched_yield();
        else
            nanosleep(&nap, NULL);
    }
}

corf_status cuda_check_stream(gpu_stream stream)
{
    bool captured;
    TRY(gpu_stream_is_captured(stream, &captured));
    if (captured)
        return fail(CORF_INVALID, "the stream is being captured, and a CUDA graph cannot talk to "
                                  "the servers: pull before the graph, and push after it");
    return CORF_OK;
}

corf_status cuda_check_array(corf_cuda *cuda, const char *what, const void *array, size_t count,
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
    if (owner != GPU_ANY && owner != cuda->options.device)
        return fail(CORF_INVALID, "the %s are on GPU %d, and this corf_cuda is for GPU %d", what,
                    owner, cuda->options.device);
    return CORF_OK;
}
