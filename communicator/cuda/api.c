/* The calls of corf_cuda.h. Each checks its pointers, enters the device, and has a module do the
 * work. */
#include "common/base/sized.h"
#include "communicator/cuda/pulls.h"

struct corf_cuda {
    cuda_device device; /* first, so that a lookup's device leads here */
    corf_comm *comm;
    staging uploads, downloads;
    LIST(corf_cuda_lookup *) lookups;
};

#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if ((pointer) == NULL)                                                                     \
            return cuda_export_error(fail(CORF_INVALID, "%s: `%s` is NULL", __func__, #pointer));  \
    } while (0)

/* Makes the call between entering and leaving the device, and evaluates to its status. */
#define ON_DEVICE(device, call)                                                                    \
    __extension__({                                                                                \
        cuda_device *entered = (device);                                                           \
        corf_status entry = device_enter(entered, false);                                          \
        entry == CORF_OK ? device_leave(entered, call) : entry;                                    \
    })

/* ---- Opening and closing ---- */

void corf_cuda_options_init(corf_cuda_options *options, size_t size)
{
    corf_cuda_options defaults = CORF_CUDA_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status await_all(corf_cuda *cuda)
{
    if (cuda->device.broken.status != CORF_OK)
        return gpu_synchronize();
    EACH (lookup, &cuda->lookups)
        TRY(lookup_await_idle(*lookup));
    EACH (upload, &cuda->uploads.in_flight)
        TRY(device_wait(&cuda->device, upload->done, "a pull"));
    EACH (download, &cuda->downloads.in_flight)
        TRY(device_wait(&cuda->device, download->done, "a push"));
    return CORF_OK;
}

static corf_status release_gpu(corf_cuda *cuda)
{
    failure first = cuda->device.broken;
    if (first.status == CORF_OK)
        failure_keep(&first, pushes_flush(&cuda->device, &cuda->downloads));
    corf_status waited = await_all(cuda);
    failure_keep(&first, waited);
    if (waited != CORF_OK) /* Memory that the GPU may still be using is better lost than freed. */
        return failure_raise(&first);
    EACH (lookup, &cuda->lookups)
        failure_keep(&first, lookup_free(*lookup));
    cuda->lookups.count = 0;
    failure_keep(&first, staging_free(&cuda->uploads));
    failure_keep(&first, staging_free(&cuda->downloads));
    failure_keep(&first, gpu_event_free(cuda->device.joint));
    return failure_raise(&first);
}

corf_status corf_cuda_close(corf_cuda *cuda)
{
    if (cuda == NULL)
        return CORF_OK;
    corf_status status = device_enter(&cuda->device, true);
    if (status == CORF_OK)
        status = device_leave(&cuda->device, release_gpu(cuda));
    EACH (lookup, &cuda->lookups)
        free(*lookup);
    free(cuda->lookups.items);
    staging_forget(&cuda->uploads);
    staging_forget(&cuda->downloads);
    pthread_mutex_destroy(&cuda->device.lock);
    free(cuda);
    return status;
}

static corf_status acquire_gpu(corf_cuda *cuda)
{
    TRY(device_prepare(&cuda->device));
    TRY(staging_init(&cuda->uploads, cuda->device.options.buffer_bytes));
    return staging_init(&cuda->downloads, cuda->device.options.buffer_bytes);
}

corf_status corf_cuda_open(corf_comm *comm, const corf_cuda_options *options, corf_cuda **cuda)
{
    REQUIRE(cuda);
    *cuda = NULL;
    REQUIRE(comm);
    corf_cuda *self = calloc(1, sizeof *self);
    corf_status status = self != NULL ? device_init(&self->device, options) : fail_no_memory();
    if (status != CORF_OK) {
        free(self);
        return cuda_export_error(status);
    }
    self->comm = comm;
    failure outcome = {CORF_OK};
    failure_keep(&outcome, ON_DEVICE(&self->device, acquire_gpu(self)));
    if (outcome.status == CORF_OK)
        *cuda = self;
    else
        corf_cuda_close(self);
    return cuda_export_error(failure_raise(&outcome));
}

/* ---- Lookups ---- */

void corf_cuda_lookup_options_init(corf_cuda_lookup_options *options, size_t size)
{
    corf_cuda_lookup_options defaults = CORF_CUDA_LOOKUP_OPTIONS_INIT;
    sized_give(options, size, &defaults, sizeof defaults);
}

static corf_status open_lookup(corf_cuda *cuda, corf_cuda_lookup **lookup)
{
    TRY(list_room(&cuda->lookups, 1) ? lookup_new(&cuda->device, lookup) : fail_no_memory());
    cuda->lookups.items[cuda->lookups.count++] = *lookup;
    return CORF_OK;
}

corf_status corf_cuda_lookup_open(corf_cuda *cuda, corf_cuda_lookup **lookup)
{
    REQUIRE(lookup);
    *lookup = NULL;
    REQUIRE(cuda);
    return ON_DEVICE(&cuda->device, open_lookup(cuda, lookup));
}

static corf_status close_lookup(corf_cuda_lookup *lookup)
{
    corf_cuda *cuda = (corf_cuda *)lookup->device;
    TRY(lookup_await_idle(lookup));
    size_t index = 0;
    while (cuda->lookups.items[index] != lookup)
        index++;
    list_remove(&cuda->lookups, index, 1);
    return lookup_free(lookup);
}

corf_status corf_cuda_lookup_close(corf_cuda_lookup *lookup)
{
    return lookup != NULL ? ON_DEVICE(lookup->device, close_lookup(lookup)) : CORF_OK;
}

corf_status corf_cuda_lookup_set(corf_cuda_lookup *lookup, const uint64_t *keys, size_t count,
                                 const corf_cuda_lookup_options *options, corf_cuda_stream stream)
{
    REQUIRE(lookup);
    return ON_DEVICE(lookup->device, lookup_set(lookup, keys, count, options, stream));
}

corf_status corf_cuda_lookup_keys(corf_cuda_lookup *lookup, const uint64_t **keys, size_t *count)
{
    REQUIRE(lookup);
    REQUIRE(keys);
    REQUIRE(count);
    TRY(device_enter(lookup->device, false));
    corf_status status = lookup_await_keys(lookup);
    if (status == CORF_OK) {
        *keys = lookup->index.distinct;
        *count = lookup->index.summary->distinct;
    }
    return device_leave(lookup->device, status);
}

/* ---- Pulling and pushing ---- */

corf_status corf_cuda_pull(corf_cuda *cuda, const corf_cuda_pull_request *requests, size_t count,
                           corf_cuda_stream stream)
{
    REQUIRE(cuda);
    if (count > 0)
        REQUIRE(requests);
    cuda_pull pull = {&cuda->device, cuda->comm, &cuda->uploads, &cuda->downloads,
                      requests,      count,      stream};
    return ON_DEVICE(&cuda->device, pulls_perform(&pull));
}

corf_status corf_cuda_pull_sparse(corf_cuda *cuda, corf_table *table, corf_cuda_lookup *lookup,
                                  void *values, corf_type type, corf_cuda_stream stream)
{
    REQUIRE(lookup);
    corf_cuda_pull_request request = {table, lookup, values, 0, type};
    return corf_cuda_pull(cuda, &request, 1, stream);
}

corf_status corf_cuda_pull_dense(corf_cuda *cuda, corf_table *table, void *values, size_t count,
                                 corf_type type, corf_cuda_stream stream)
{
    corf_cuda_pull_request request = {table, NULL, values, count, type};
    return corf_cuda_pull(cuda, &request, 1, stream);
}

corf_status corf_cuda_push_sparse(corf_cuda *cuda, corf_table *table, corf_cuda_lookup *lookup,
                                  const void *gradients, corf_type type, corf_cuda_stream stream)
{
    REQUIRE(cuda);
    REQUIRE(lookup);
    corf_cuda_pull_request push = {table, lookup, (void *)gradients, 0, type};
    return ON_DEVICE(&cuda->device, pushes_queue(&cuda->device, &cuda->downloads, &push, stream));
}

corf_status corf_cuda_push_dense(corf_cuda *cuda, corf_table *table, const void *gradients,
                                 size_t count, corf_type type, corf_cuda_stream stream)
{
    REQUIRE(cuda);
    corf_cuda_pull_request push = {table, NULL, (void *)gradients, count, type};
    return ON_DEVICE(&cuda->device, pushes_queue(&cuda->device, &cuda->downloads, &push, stream));
}

corf_status corf_cuda_flush(corf_cuda *cuda)
{
    REQUIRE(cuda);
    return ON_DEVICE(&cuda->device, pushes_flush(&cuda->device, &cuda->downloads));
}

corf_status corf_cuda_drop_pushes(corf_cuda *cuda)
{
    REQUIRE(cuda);
    return ON_DEVICE(&cuda->device, pushes_drop(&cuda->downloads));
}
