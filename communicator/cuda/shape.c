#include "communicator/cuda/shape.h"

#include <inttypes.h>

#include "common/numeric/halves.h"

static corf_status dense_shape(const corf_cuda_pull_request *request,
                               const corf_table_options *definition, transfer_shape *shape)
{
    if (request->lookup != NULL)
        return fail(CORF_INVALID, "it is dense, so it takes no lookup");
    uint64_t values = 1;
    for (uint32_t axis = 0; axis < definition->axes; axis++)
        values *= definition->shape[axis];
    if (request->count != values)
        return fail(CORF_INVALID, "it has %" PRIu64 " values, not %zu", values, request->count);
    *shape = (transfer_shape){0, values, values, values};
    return CORF_OK;
}

static corf_status sparse_shape(cuda_device *device, const corf_cuda_pull_request *request,
                                uint32_t dim, transfer_shape *shape)
{
    corf_cuda_lookup *lookup = request->lookup;
    if (lookup == NULL || request->count != 0)
        return fail(CORF_INVALID, "it is sparse, so it takes a lookup and no count");
    if (lookup->device != device)
        return fail(CORF_INVALID, "the lookup is another corf_cuda's");
    TRY(lookup_await_keys(lookup));
    const key_index *index = &lookup->index;
    size_t distinct = index->summary->distinct;
    size_t rows = index->pooling == CORF_CUDA_POOL_NONE ? index->count : index->bags;
    *shape = (transfer_shape){dim, distinct, distinct * dim, rows * dim};
    return CORF_OK;
}

static corf_status measure(cuda_device *device, const corf_cuda_pull_request *request,
                           const char *what, transfer_shape *shape)
{
    if (!is_wire_type(request->type))
        return fail(CORF_INVALID,
                    "`type` must be CORF_FLOAT32, CORF_FLOAT16 or CORF_BFLOAT16, not %d",
                    (int)request->type);
    corf_table_options definition = CORF_TABLE_OPTIONS_INIT;
    TRY(cuda_import_error(corf_table_definition(request->table, &definition)));
    TRY(corf_table_is_dense(request->table) ? dense_shape(request, &definition, shape)
                                            : sparse_shape(device, request, definition.dim, shape));
    return device_check_array(device, what, request->values, shape->user_values,
                              wire_type_size(request->type));
}

corf_status shape_of(cuda_device *device, const corf_cuda_pull_request *request, const char *what,
                     transfer_shape *shape)
{
    if (request->table == NULL)
        return fail(CORF_INVALID, "the table for the %s is NULL", what);
    return fail_within(measure(device, request, what, shape), "table '%s'",
                       corf_table_name(request->table));
}
