/* SYNC: a push goes at once and is staged. Pushes are never merged here, because what is summed
 * with what must not depend on timing. */
#include "common/rows.h"
#include "communicator/mode.h"

static corf_status weigh(operation *write, uint64_t weight)
{
    const table_spec *spec = &write->table->spec;
    if (weight <= 1 || write->write.kind != WIRE__WRITE__KIND__PUSH ||
        spec->options.reduce != CORF_REDUCE_MEAN)
        return CORF_OK;
    float *values = operation_values(write);
    size_t count = write->values.size / sizeof *values;
    for (size_t i = 0; i < count; i++)
        values[i] *= (float)weight;
    if (floats_find_nonfinite(values, count) == count)
        return CORF_OK;
    return fail(CORF_INVALID,
                "table '%s': a value times the sample count is infinite, so nothing was written",
                spec->name);
}

static corf_status push(waiter *waiting, operation *write)
{
    TRY(writes_make_room(waiting, write));
    TRY(weigh(write, waiting->comm->weight));
    write->write.contribution = waiting->comm->step.contribution;
    writes_send(waiting->comm, write);
    return CORF_OK;
}

const mode mode_sync = {
    .push = push,
    .prefetch = prefetch_warm,
    .step_is_whole = true,
    .commits = true,
};
