/* The public calls that run a collective, or open a stage. */
#include <inttypes.h>

#include "communicator/comm.h"
#include "communicator/core/elements.h"
#include "communicator/stages/stage.h"

static corf_status run_on_arrays(corf_comm *comm, const void *input, void *output,
                                 call_signature call)
{
    if (comm == NULL || (call.count > 0 && (input == NULL || output == NULL)))
        return fail(CORF_INVALID, "a collective needs a communicator, an input and an output");
    if (call.count > CORF_MAX_DENSE_VALUES)
        return fail(CORF_LIMIT, "%" PRIu64 " values are over a collective's limit of 2^36",
                    call.count);
    size_t bytes = call.count * element_size(call.type);
    return collective_run(&comm->collective, (collective_call){call, input, output, bytes, 0});
}

corf_status corf_allreduce(corf_comm *comm, const void *input, void *output, size_t count,
                           corf_type type, corf_op op)
{
    if (!element_is_reducible(type))
        return fail(CORF_INVALID, "an allreduce takes float32, float64 or int64, not %s",
                    element_name(type));
    if ((uint32_t)op > CORF_OP_MAX)
        return fail(CORF_INVALID, "an allreduce has no operation %d", (int)op);
    return run_on_arrays(comm, input, output,
                         (call_signature){count, ALLREDUCE, type, (int32_t)op, 0});
}

corf_status corf_broadcast(corf_comm *comm, const void *input, void *output, size_t count,
                           corf_type type, int32_t root)
{
    if (element_size(type) == 0)
        return fail(CORF_INVALID, "there is no type %d", (int)type);
    return run_on_arrays(comm, input, output, (call_signature){count, BROADCAST, type, root, 0});
}

corf_status corf_shuffle(corf_comm *comm, const corf_records *records, uint64_t seed,
                         corf_records **shuffled)
{
    REQUIRE(comm);
    REQUIRE(records);
    REQUIRE(shuffled);
    *shuffled = NULL;
    if (records->count > 0) {
        REQUIRE(records->data);
        REQUIRE(records->sizes);
    }
    for (size_t i = 0; i < records->count; i++)
        if (records->sizes[i] > CORF_MAX_MESSAGE)
            return fail(CORF_LIMIT, "record %zu has %" PRIu64 " bytes, over the limit of 1 GiB", i,
                        records->sizes[i]);
    return collective_run(&comm->collective,
                          (collective_call){{.kind = SHUFFLE}, records, shuffled, 0, seed});
}

corf_status corf_stage_open(corf_comm *comm, const char *name, const corf_stage_options *options,
                            corf_stage **stage)
{
    REQUIRE(comm);
    REQUIRE(options);
    REQUIRE(stage);
    TRY(stage_open(&comm->peers, &comm->stage, name, options));
    *stage = comm->stage;
    return CORF_OK;
}
