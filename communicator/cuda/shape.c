#include <inttypes.h>

#include "common/halves.h"
#include "communicator/cuda/context.h"
#include "communicator/cuda/numbers.h"

static corf_status dense_shape(const corf_cuda_pull_request *request,
                               const corf_table_options *definition, shape *found)
{
    if (request->lookup != NULL)
        return fail(CORF_INVALID, "it is dense, so it takes no lookup");
    uint64_t values = 1;
    for (uint32_t axis = 0; axis < definition->axes; axis++)
        values *= definition->shape[axis];
    if (request->count != values)
        return fail(CORF_INVALID, "it has %" PRIu64 " values, not %zu", values, request->count);
    *found = (shape){0, values, values, values};
    return CORF_OK;
}

static corf_status sparse_shape(corf_cuda *cuda, const corf_cuda_pull_request *request,
                                uint32_t dim, shape *found)
{
    corf_cuda_lookup *lookup = request->lookup;
    if (lookup == NULL || request->count != 0)
        return fail(CORF_INVALID, "it is sparse, so it takes a lookup and no count");
    if (lookup->cuda != cuda)
        return fail(CORF_INVALID, "the lookup is another corf_cuda's");
    TRY(lookup_await(lookup));
    const key_index *index = &lookup->index;
    size_t distinct = index->summary->distinct;
    size_t rows = index->pooling == CORF_CUDA_POOL_NONE ? index->count : index->bags;
    *found = (shape){dim, distinct, distinct * dim, rows * dim};
    return CORF_OK;
}

static corf_status measure(corf_cuda *cuda, const corf_cuda_pull_request *request, const char *what,
                           shape *found)
{
    if (!is_wire_type(request->type))
        return fail(CORF_INVALID,
                    "`type` must be CORF_FLOAT32, CORF_FLOAT16 or CORF_BFLOAT16, not %d",
                    (int)request->type);
    corf_table_options definition = CORF_TABLE_OPTIONS_INIT;
    TRY(cuda_adopt(corf_table_definition(request->table, &definition)));
    TRY(corf_table_is_dense(request->table) ? dense_shape(request, &definition, found)
                                            : sparse_shape(cuda, request, definition.dim, found));
    return cuda_check_array(cuda, what, request->values, found->user_values,
                            type_size(request->type));
}

corf_status shape_of(corf_cuda *cuda, const corf_cuda_pull_request *request, const char *what,
                     shape *found)
{
    if (request->table == NULL)
        return fail(CORF_INVALID, "the table for the %s is NULL", what);
    corf_status status = measure(cuda, request, what, found);
    if (status != CORF_OK)
        error_prefix("table '%s'", corf_table_name(request->table));
    return status;
}
