#include "communicator/cuda/pushes.h"

#include <inttypes.h>

#include "communicator/cuda/kernels.h"

/* A push's memory holds the verdict, the rows, and on the host also the keys. */
enum { ROWS_AT = GPU_ALIGNMENT };

static size_t keys_at(size_t values)
{
    return ROWS_AT + gpu_aligned(values * sizeof(float));
}

static corf_status refuse(const gpu_transfer *push, uint64_t verdict)
{
    const char *name = corf_table_name(push->table);
    if (verdict == VERDICT_OVERFLOW)
        return fail(CORF_INVALID,
                    "table '%s': the values of a repeated key sum to an infinity, "
                    "so nothing was written",
                    name);
    uint64_t index = verdict / 2;
    const char *what = verdict % 2 ? "NaN" : "infinite";
    if (push->dim == 0)
        return fail(CORF_INVALID, "table '%s': value %" PRIu64 " is %s, so nothing was written",
                    name, index, what);
    return fail(CORF_INVALID,
                "table '%s': the value in row %" PRIu64 ", column %" PRIu64 " is %s, so nothing "
                "was written",
                name, index / push->dim, index % push->dim, what);
}

static corf_status hand_over(const gpu_transfer *push)
{
    if (push->table == NULL)
        return CORF_OK;
    uint64_t verdict;
    memcpy(&verdict, push->host, sizeof verdict);
    if (verdict != VERDICT_FINITE)
        return refuse(push, verdict);
    const float *rows = (const float *)(push->host + ROWS_AT);
    if (push->dim == 0)
        return cuda_import_error(corf_push_dense(push->table, rows, push->count));
    const uint64_t *keys = (const uint64_t *)(push->host + keys_at(push->count * push->dim));
    return cuda_import_error(corf_push_sparse(push->table, keys, push->count, rows));
}

/* The oldest push stays queued if trying again may help. */
static corf_status finish_oldest(cuda_device *device, staging *downloads)
{
    const gpu_transfer *oldest = &downloads->in_flight.items[0];
    TRY(device_wait(device, oldest->done, "a push"));
    corf_status status = hand_over(oldest);
    if (status == CORF_TIMEOUT || status == CORF_INTERRUPTED)
        return status;
    staging_complete(downloads);
    return fail_within(status, "an earlier push from the GPU");
}

corf_status pushes_flush(cuda_device *device, staging *downloads)
{
    failure first = {CORF_OK};
    for (size_t left = downloads->in_flight.count; left > 0; left--) {
        failure_keep(&first, finish_oldest(device, downloads));
        if (downloads->in_flight.count == left)
            break;
    }
    return failure_raise(&first);
}

/* Hands over the pushes that have arrived, and waits for others only if there is no room. */
static corf_status make_room(cuda_device *device, staging *downloads, size_t size)
{
    while (downloads->in_flight.count > 0) {
        bool arrived;
        TRY(device_is_done(device, downloads->in_flight.items[0].done, &arrived));
        if (!arrived && staging_has_room(downloads, size))
            break;
        TRY(finish_oldest(device, downloads));
    }
    return CORF_OK;
}

static corf_status queue_download(cuda_device *device, staging *downloads,
                                  const corf_cuda_pull_request *request, transfer_shape shape,
                                  const gpu_transfer *push, gpu_stream stream)
{
    row_job job = {.dim = shape.dim,
                   .type = request->type,
                   .gradients = request->values,
                   .rows = (float *)(push->device + ROWS_AT),
                   .verdict = (uint64_t *)push->device};
    TRY(gpu_fill(job.verdict, 0xff, sizeof *job.verdict, stream));
    corf_cuda_lookup *lookup = request->lookup;
    if (lookup == NULL) {
        TRY(launch_widen_gradients(&job, shape.bus_values, stream));
    } else {
        job.index = lookup->index;
        TRY(gpu_follow(lookup->used, stream));
        TRY(launch_sum_gradients(&job, shape.bus_values, stream));
        TRY(gpu_record(lookup->used, stream));
    }
    gpu_stream copier = downloads->stream;
    TRY(device_order(device, stream, copier));
    TRY(gpu_copy(push->host, push->device, ROWS_AT + shape.bus_values * sizeof(float), copier));
    return gpu_record(push->done, copier);
}

corf_status pushes_queue(cuda_device *device, staging *downloads,
                         const corf_cuda_pull_request *request, gpu_stream stream)
{
    TRY(device_check_stream(stream));
    transfer_shape shape;
    TRY(shape_of(device, request, "gradients", &shape));
    size_t key_bytes = request->lookup != NULL ? shape.count * sizeof(uint64_t) : 0;
    size_t size = keys_at(shape.bus_values) + key_bytes;
    TRY(make_room(device, downloads, size));
    gpu_transfer push;
    TRY(staging_reserve(downloads, size, &push));
    push.table = request->table;
    push.count = shape.count;
    push.dim = shape.dim;
    if (request->lookup != NULL) /* It may be set anew before the push is handed over. */
        memcpy(push.host + keys_at(shape.bus_values), request->lookup->index.distinct, key_bytes);
    staging_begin(downloads, &push);
    return device_queued(device, queue_download(device, downloads, request, shape, &push, stream));
}

corf_status pushes_drop(staging *downloads)
{
    EACH (push, &downloads->in_flight)
        push->table = NULL;
    return CORF_OK;
}
