/* Opening and closing a corf_cuda. */
#include "communicator/cuda/context.h"

#include <unistd.h>

#include "common/sized.h"

static const uint64_t most_buffer_bytes = UINT64_C(1) << 40;

void corf_cuda_options_init(corf_cuda_options *options, size_t size)
{
    corf_cuda_options defaults = CORF_CUDA_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

void corf_cuda_lookup_options_init(corf_cuda_lookup_options *options, size_t size)
{
    corf_cuda_lookup_options defaults = CORF_CUDA_LOOKUP_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status take_options(const corf_cuda_options *given, corf_cuda_options *options)
{
    *options = (corf_cuda_options)CORF_CUDA_OPTIONS_INIT;
    if (given != NULL)
        TRY(sized_take(options, sizeof *options, given, "CORF_CUDA_OPTIONS_INIT"));
    if (!(options->timeout > 0))
        return fail(CORF_INVALID, "`timeout` must be over 0, not %g", options->timeout);
    if (options->buffer_bytes > most_buffer_bytes)
        return fail(CORF_INVALID, "`buffer_bytes` must be at most 2^40");
    int count;
    TRY(gpu_count(&count));
    if (options->device < -1 || options->device >= count)
        return fail(CORF_INVALID, "there is no GPU %d: this process sees %d, numbered from 0",
                    options->device, count);
    return options->device == -1 ? gpu_current(&options->device) : CORF_OK;
}

static corf_status equip(corf_cuda *cuda)
{
    TRY(kernels_check());
    TRY(gpu_event_new(&cuda->joint));
    TRY(staging_init(&cuda->uploads, cuda->options.buffer_bytes));
    return staging_init(&cuda->downloads, cuda->options.buffer_bytes);
}

static corf_status await_all(corf_cuda *cuda)
{
    if (cuda->broken.status != CORF_OK)
        return gpu_synchronize();
    EACH (lookup, &cuda->lookups)
        TRY(cuda_wait(cuda, (*lookup)->used, "the last use of a lookup"));
    EACH (one, &cuda->uploads.flying)
        TRY(cuda_wait(cuda, one->done, "a pull"));
    EACH (one, &cuda->downloads.flying)
        TRY(cuda_wait(cuda, one->done, "a push"));
    return CORF_OK;
}

/* What the GPU may still be using is better lost than freed. */
static corf_status release_gpu(corf_cuda *cuda)
{
    TRY(await_all(cuda));
    failure first = {CORF_OK};
    EACH (lookup, &cuda->lookups)
        failure_keep(&first, lookup_free(*lookup));
    cuda->lookups.count = 0;
    failure_keep(&first, staging_free(&cuda->uploads));
    failure_keep(&first, staging_free(&cuda->downloads));
    failure_keep(&first, gpu_event_free(cuda->joint));
    return failure_raise(&first);
}

static void release_host(corf_cuda *cuda)
{
    EACH (lookup, &cuda->lookups)
        free(*lookup);
    free(cuda->lookups.items);
    staging_forget(&cuda->uploads);
    staging_forget(&cuda->downloads);
    pthread_mutex_destroy(&cuda->lock);
    free(cuda);
}

corf_status corf_cuda_close(corf_cuda *cuda)
{
    if (cuda == NULL)
        return CORF_OK;
    failure broken = cuda->broken;
    cuda->broken.status = CORF_OK;
    corf_status status = cuda_enter(cuda);
    if (status == CORF_OK) {
        cuda->broken = broken;
        failure first = broken;
        if (first.status == CORF_OK)
            failure_keep(&first, pushes_flush(cuda));
        failure_keep(&first, release_gpu(cuda));
        status = cuda_leave(cuda, failure_raise(&first));
    }
    release_host(cuda);
    return status;
}

corf_status corf_cuda_open(corf_comm *comm, const corf_cuda_options *options, corf_cuda **cuda)
{
    CUDA_REQUIRE(cuda);
    *cuda = NULL;
    CUDA_REQUIRE(comm);
    corf_cuda_options taken;
    TRY(cuda_report(take_options(options, &taken)));
    corf_cuda *made = calloc(1, sizeof *made);
    if (made == NULL)
        return cuda_report(fail_no_memory());
    made->comm = comm;
    made->options = taken;
    made->process = getpid();
    made->lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

    corf_status status = cuda_enter(made);
    if (status == CORF_OK)
        status = cuda_leave(made, equip(made));
    if (status == CORF_OK) {
        *cuda = made;
        return CORF_OK;
    }
    failure why = {CORF_OK};
    failure_keep(&why, status);
    corf_cuda_close(made);
    return cuda_report(failure_raise(&why));
}
