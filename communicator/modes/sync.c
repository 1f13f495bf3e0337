/* SYNC: a push goes at once, and the servers stage it until its step is committed. Pushes are never
 * merged here, because what is summed with what must not depend on timing. */
#include "common/numeric/rows.h"
#include "communicator/modes/mode.h"

/* In a federated round, the mean is weighted by the trainers' sample counts. */
static corf_status weigh(write_op *write, uint64_t weight)
{
    const table_spec *spec = &write->op.table->spec;
    if (weight <= 1 || write->header.kind != WIRE__WRITE__KIND__PUSH ||
        spec->options.reduce != CORF_REDUCE_MEAN)
        return CORF_OK;
    float *values = operation_values(&write->op);
    size_t count = write->op.values.size / sizeof *values;
    for (size_t i = 0; i < count; i++)
        values[i] *= (float)weight;
    if (floats_find_nonfinite(values, count) == count)
        return CORF_OK;
    return fail(CORF_INVALID,
                "table '%s': a value times the sample count is infinite, so nothing was written",
                spec->name);
}

static corf_status push(waiter *waiting, table_set *set, write_group group)
{
    const step_state *step = &waiting->core->step;
    TRY(write_queue_make_room(&set->writes, waiting, group));
    EACH (write, &group)
        TRY(weigh(*write, step->weight));
    ASSERT_RULE(2, step->current.contribution > step->sealed.contribution);
    EACH (write, &group) {
        table *target = table_of(&(*write)->op);
        (*write)->header.contribution = step->current.contribution;
        write_queue_send(&set->writes, &target->queue, write_group_take(write));
    }
    return CORF_OK;
}

static corf_status prefetch(table *self, plan *keys)
{
    return look_ahead_prefetch(&self->ahead, keys);
}

const mode mode_sync = {
    .steps = STEPS_COMMITTED,
    .looks_ahead = true,
    .push = push,
    .prefetch = prefetch,
};
