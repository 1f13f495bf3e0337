#include "communicator/cuda/pulls.h"

#include "communicator/cuda/kernels.h"

static size_t bus_bytes(transfer_shape shape)
{
    return gpu_aligned(shape.bus_values * sizeof(float));
}

/* Retires the uploads that are done, and waits for others only if there is no room. */
static corf_status make_room(cuda_device *device, staging *uploads, size_t size)
{
    while (uploads->in_flight.count > 0) {
        gpu_event oldest = uploads->in_flight.items[0].done;
        bool done = true;
        TRY(staging_has_room(uploads, size) ? device_is_done(device, oldest, &done)
                                            : device_wait(device, oldest, "an earlier pull"));
        if (!done)
            break;
        staging_complete(uploads);
    }
    return CORF_OK;
}

static corf_status queue_delivery(const corf_cuda_pull_request *request, transfer_shape shape,
                                  float *rows, gpu_stream stream)
{
    row_job job = {
        .dim = shape.dim, .type = request->type, .values = request->values, .rows = rows};
    corf_cuda_lookup *lookup = request->lookup;
    if (lookup == NULL)
        return launch_narrow_values(&job, shape.user_values, stream);
    job.index = lookup->index;
    TRY(gpu_follow(lookup->used, stream));
    TRY(job.index.pooling == CORF_CUDA_POOL_NONE
            ? launch_expand_rows(&job, shape.user_values, stream)
            : launch_pool_rows(&job, shape.user_values, stream));
    return gpu_record(lookup->used, stream);
}

/* The upload holds the rows of all the tables, one after another. */
static corf_status queue_upload(const cuda_pull *pull, const transfer_shape *shapes,
                                const gpu_transfer *upload)
{
    TRY(gpu_copy(upload->device, upload->host, upload->size, pull->uploads->stream));
    TRY(device_order(pull->device, pull->uploads->stream, pull->stream));
    char *rows = upload->device;
    for (size_t i = 0; i < pull->count; i++) {
        TRY(queue_delivery(&pull->requests[i], shapes[i], (float *)rows, pull->stream));
        rows += bus_bytes(shapes[i]);
    }
    return gpu_record(upload->done, pull->stream);
}

/* The two arrays have room for each request. */
static corf_status perform(const cuda_pull *pull, transfer_shape *shapes,
                           corf_pull_request *on_host)
{
    TRY(device_check_stream(pull->stream));
    size_t size = 0;
    for (size_t i = 0; i < pull->count; i++) {
        TRY(shape_of(pull->device, &pull->requests[i], "values", &shapes[i]));
        size += bus_bytes(shapes[i]);
    }
    TRY(pushes_flush(pull->device, pull->downloads));
    TRY(make_room(pull->device, pull->uploads, size));
    gpu_transfer upload;
    TRY(staging_reserve(pull->uploads, size, &upload));
    char *rows = upload.host;
    for (size_t i = 0; i < pull->count; i++) {
        const corf_cuda_pull_request *request = &pull->requests[i];
        const uint64_t *keys = request->lookup != NULL ? request->lookup->index.distinct : NULL;
        on_host[i] =
            (corf_pull_request){request->table, keys, shapes[i].count, (float *)rows, NULL};
        rows += bus_bytes(shapes[i]);
    }
    TRY(cuda_import_error(corf_pull(pull->comm, on_host, pull->count)));
    staging_begin(pull->uploads, &upload);
    return device_queued(pull->device, queue_upload(pull, shapes, &upload));
}

corf_status pulls_perform(const cuda_pull *pull)
{
    transfer_shape *shapes = calloc(MAX(pull->count, 1), sizeof *shapes);
    corf_pull_request *on_host = calloc(MAX(pull->count, 1), sizeof *on_host);
    corf_status status =
        shapes != NULL && on_host != NULL ? perform(pull, shapes, on_host) : fail_no_memory();
    free(shapes);
    free(on_host);
    return status;
}
