/* A push: summed on the caller's stream, over the bus on a stream of its own, and handed to the
 * communicator by a later call. Its memory holds the verdict, the rows, and the keys. */
#include <inttypes.h>

#include "communicator/cuda/context.h"

enum { ROWS_AT = GPU_ALIGNMENT };

static size_t keys_at(size_t values)
{
    return ROWS_AT + gpu_aligned(values * sizeof(float));
}

static corf_status refuse(const transfer *push, uint64_t verdict)
{
    const char *name = corf_table_name(push->table);
    if (verdict == VERDICT_OVERFLOW)
        return fail(CORF_INVALID,
                    "table '%s': the values of a repeated key sum to an infinity, "
                    "so nothing was written",
                    name);
    uint64_t at = verdict / 2;
    const char *what = verdict % 2 ? "NaN" : "infinite";
    if (push->dim == 0)
        return fail(CORF_INVALID, "table '%s': value %" PRIu64 " is %s, so nothing was written",
                    name, at, what);
    return fail(CORF_INVALID,
                "table '%s': the value in row %" PRIu64 ", column %" PRIu64 " is %s, so nothing "
                "was written",
                name, at / push->dim, at % push->dim, what);
}

static corf_status hand_over(const transfer *push)
{
    if (push->table == NULL)
        return CORF_OK;
    uint64_t verdict;
    memcpy(&verdict, push->host, sizeof verdict);
    if (verdict != VERDICT_FINITE)
        return refuse(push, verdict);
    const float *rows = (const float *)(push->host + ROWS_AT);
    if (push->dim == 0)
        return cuda_adopt(corf_push_dense(push->table, rows, push->count));
    const uint64_t *keys = (const uint64_t *)(push->host + keys_at(push->count * push->dim));
    return cuda_adopt(corf_push_sparse(push->table, keys, push->count, rows));
}

/* The oldest push stays queued if trying again may help. */
static corf_status finish_oldest(corf_cuda *cuda)
{
    const transfer *oldest = &cuda->downloads.flying.items[0];
    TRY(cuda_wait(cuda, oldest->done, "a push"));
    corf_status status = hand_over(oldest);
    if (status == CORF_TIMEOUT || status == CORF_INTERRUPTED)
        return status;
    staging_land(&cuda->downloads);
    return status == CORF_OK ? CORF_OK : fail_within(status, "an earlier push from the GPU");
}

corf_status pushes_flush(corf_cuda *cuda)
{
    failure first = {CORF_OK};
    for (size_t left = cuda->downloads.flying.count; left > 0; left--) {
        failure_keep(&first, finish_oldest(cuda));
        if (cuda->downloads.flying.count == left)
            break;
    }
    return failure_raise(&first);
}

/* Hands over the pushes that have arrived, and waits for others only if there is no room. */
static corf_status make_room(corf_cuda *cuda, size_t size)
{
    staging *stage = &cuda->downloads;
    while (stage->flying.count > 0) {
        bool arrived;
        TRY(cuda_is_done(cuda, stage->flying.items[0].done, &arrived));
        if (!arrived && staging_has_room(stage, size))
            break;
        TRY(finish_oldest(cuda));
    }
    return CORF_OK;
}

static corf_status queue_download(corf_cuda *cuda, const corf_cuda_pull_request *given, shape of,
                                  const transfer *push, gpu_stream stream)
{
    row_job job = {.dim = of.dim,
                   .type = given->type,
                   .gradients = given->values,
                   .rows = (float *)(push->device + ROWS_AT),
                   .verdict = (uint64_t *)push->device};
    TRY(gpu_fill(job.verdict, 0xff, sizeof *job.verdict, stream));
    corf_cuda_lookup *lookup = given->lookup;
    if (lookup == NULL) {
        TRY(launch_widen_gradients(&job, of.bus_values, stream));
    } else {
        job.index = lookup->index;
        TRY(gpu_follow(lookup->used, stream));
        TRY(launch_sum_gradients(&job, of.bus_values, stream));
        TRY(gpu_record(lookup->used, stream));
    }
    gpu_stream copier = cuda->downloads.stream;
    TRY(cuda_order(cuda, stream, copier));
    TRY(gpu_copy(push->host, push->device, ROWS_AT + of.bus_values * sizeof(float), copier));
    return gpu_record(push->done, copier);
}

/* A push is described as a pull is, but its `values` are only read. */
static corf_status queue_push(corf_cuda *cuda, const corf_cuda_pull_request *given,
                              gpu_stream stream)
{
    TRY(cuda_check_stream(stream));
    shape of;
    TRY(shape_of(cuda, given, "gradients", &of));
    size_t key_bytes = given->lookup != NULL ? of.count * sizeof(uint64_t) : 0;
    size_t size = keys_at(of.bus_values) + key_bytes;
    TRY(make_room(cuda, size));
    transfer push;
    TRY(staging_reserve(&cuda->downloads, size, &push));
    push.table = given->table;
    push.count = of.count;
    push.dim = of.dim;
    if (given->lookup != NULL) /* it may be set anew before the push is handed over */
        memcpy(push.host + keys_at(of.bus_values), given->lookup->index.distinct, key_bytes);
    staging_depart(&cuda->downloads, &push);
    return cuda_queued(cuda, queue_download(cuda, given, of, &push, stream));
}

corf_status corf_cuda_push_sparse(corf_cuda *cuda, corf_table *table, corf_cuda_lookup *lookup,
                                  const void *gradients, corf_type type, corf_cuda_stream stream)
{
    CUDA_REQUIRE(cuda);
    CUDA_REQUIRE(lookup);
    TRY(cuda_enter(cuda));
    corf_cuda_pull_request given = {table, lookup, (void *)gradients, 0, type};
    return cuda_leave(cuda, queue_push(cuda, &given, stream));
}

corf_status corf_cuda_push_dense(corf_cuda *cuda, corf_table *table, const void *gradients,
                                 size_t count, corf_type type, corf_cuda_stream stream)
{
    CUDA_REQUIRE(cuda);
    TRY(cuda_enter(cuda));
    corf_cuda_pull_request given = {table, NULL, (void *)gradients, count, type};
    return cuda_leave(cuda, queue_push(cuda, &given, stream));
}

corf_status corf_cuda_flush(corf_cuda *cuda)
{
    CUDA_REQUIRE(cuda);
    TRY(cuda_enter(cuda));
    return cuda_leave(cuda, pushes_flush(cuda));
}

corf_status corf_cuda_drop_pushes(corf_cuda *cuda)
{
    CUDA_REQUIRE(cuda);
    TRY(cuda_enter(cuda));
    EACH (push, &cuda->downloads.flying)
        push->table = NULL;
    return cuda_leave(cuda, CORF_OK);
}
