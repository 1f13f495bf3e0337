/* A pull: from the servers into pinned memory, over the bus on a stream of its own, and into the
 * caller's array on the caller's stream. */
#include "communicator/cuda/context.h"

typedef struct pull {
    corf_cuda *cuda;
    const corf_cuda_pull_request *requests;
    size_t count;
    gpu_stream stream;
    shape *shapes;
    corf_pull_request *on_host;
    transfer upload; /* of all the tables' rows, one after another */
} pull;

static size_t bus_bytes(shape of)
{
    return gpu_aligned(of.bus_values * sizeof(float));
}

static corf_status make_room(corf_cuda *cuda, size_t size)
{
    staging *stage = &cuda->uploads;
    while (stage->flying.count > 0) {
        gpu_event oldest = stage->flying.items[0].done;
        bool done = true;
        TRY(staging_has_room(stage, size) ? cuda_is_done(cuda, oldest, &done)
                                          : cuda_wait(cuda, oldest, "an earlier pull"));
        if (!done)
            break;
        staging_land(stage);
    }
    return CORF_OK;
}

static corf_status read_servers(pull *whole)
{
    char *rows = whole->upload.host;
    for (size_t i = 0; i < whole->count; i++) {
        const corf_cuda_pull_request *request = &whole->requests[i];
        const uint64_t *keys = request->lookup != NULL ? request->lookup->index.distinct : NULL;
        whole->on_host[i] =
            (corf_pull_request){request->table, keys, whole->shapes[i].count, (float *)rows, NULL};
        rows += bus_bytes(whole->shapes[i]);
    }
    return cuda_adopt(corf_pull(whole->cuda->comm, whole->on_host, whole->count));
}

static corf_status queue_delivery(const corf_cuda_pull_request *request, shape of, float *rows,
                                  gpu_stream stream)
{
    row_job job = {.dim = of.dim, .type = request->type, .values = request->values, .rows = rows};
    corf_cuda_lookup *lookup = request->lookup;
    if (lookup == NULL)
        return launch_narrow_values(&job, of.user_values, stream);
    job.index = lookup->index;
    TRY(gpu_follow(lookup->used, stream));
    TRY(job.index.pooling == CORF_CUDA_POOL_NONE ? launch_expand_rows(&job, of.user_values, stream)
                                                 : launch_pool_rows(&job, of.user_values, stream));
    return gpu_record(lookup->used, stream);
}

static corf_status queue_upload(pull *whole)
{
    const transfer *upload = &whole->upload;
    gpu_stream copier = whole->cuda->uploads.stream;
    TRY(gpu_copy(upload->device, upload->host, upload->size, copier));
    TRY(cuda_order(whole->cuda, copier, whole->stream));
    char *rows = upload->device;
    for (size_t i = 0; i < whole->count; i++) {
        TRY(queue_delivery(&whole->requests[i], whole->shapes[i], (float *)rows, whole->stream));
        rows += bus_bytes(whole->shapes[i]);
    }
    return gpu_record(upload->done, whole->stream);
}

static corf_status perform(pull *whole)
{
    corf_cuda *cuda = whole->cuda;
    TRY(cuda_check_stream(whole->stream));
    size_t size = 0;
    for (size_t i = 0; i < whole->count; i++) {
        TRY(shape_of(cuda, &whole->requests[i], "values", &whole->shapes[i]));
        size += bus_bytes(whole->shapes[i]);
    }
    TRY(pushes_flush(cuda));
    TRY(make_room(cuda, size));
    TRY(staging_reserve(&cuda->uploads, size, &whole->upload));
    TRY(read_servers(whole));
    staging_depart(&cuda->uploads, &whole->upload);
    return cuda_queued(cuda, queue_upload(whole));
}

corf_status corf_cuda_pull(corf_cuda *cuda, const corf_cuda_pull_request *requests, size_t count,
                           corf_cuda_stream stream)
{
    CUDA_REQUIRE(cuda);
    if (count > 0)
        CUDA_REQUIRE(requests);
    TRY(cuda_enter(cuda));
    pull whole = {.cuda = cuda, .requests = requests, .count = count, .stream = stream};
    whole.shapes = calloc(MAX(count, 1), sizeof *whole.shapes);
    whole.on_host = calloc(MAX(count, 1), sizeof *whole.on_host);
    corf_status status =
        whole.shapes != NULL && whole.on_host != NULL ? perform(&whole) : fail_no_memory();
    free(whole.shapes);
    free(whole.on_host);
    return cuda_leave(cuda, status);
}

corf_status corf_cuda_pull_sparse(corf_cuda *cuda, corf_table *table, corf_cuda_lookup *lookup,
                                  void *values, corf_type type, corf_cuda_stream stream)
{
    CUDA_REQUIRE(lookup);
    corf_cuda_pull_request request = {table, lookup, values, 0, type};
    return corf_cuda_pull(cuda, &request, 1, stream);
}

corf_status corf_cuda_pull_dense(corf_cuda *cuda, corf_table *table, void *values, size_t count,
                                 corf_type type, corf_cuda_stream stream)
{
    corf_cuda_pull_request request = {table, NULL, values, count, type};
    return corf_cuda_pull(cuda, &request, 1, stream);
}
