/* What the next heartbeat will say about this communicator's work. */
#include "communicator/comm.h"

void figures_count(corf_comm *comm, const operation *done, nanoseconds now)
{
    bool trains =
        done->write.kind == WIRE__WRITE__KIND__PUSH || done->write.kind == WIRE__WRITE__KIND__ADD;
    if (done->plan == NULL || !(done->writes ? trains : done->read == WIRE__READ__KIND__VALUES))
        return;
    uint64_t *counts = comm->talk.counters;
    uint64_t rows = done->plan->distinct;
    bool push = done->writes;
    counts[push ? COUNT_PUSHES : COUNT_PULLS]++;
    counts[push ? COUNT_PUSHED_ROWS : COUNT_PULLED_ROWS] += done->table->spec.dense ? 0 : rows;
    counts[push ? COUNT_PUSHED_BYTES : COUNT_PULLED_BYTES] +=
        sizeof(float) * (done->table->spec.dense ? done->table->spec.values : rows * done->width);
    counts[push ? COUNT_PUSH_MICROSECONDS : COUNT_PULL_MICROSECONDS] +=
        (uint64_t)(MAX(now - done->dispatched_at, 0) + 500) / 1000;
}

static corf_status add_scalar(scalars *all, const char *name, double value)
{
    int at = scalars_index(all, name);
    if (at < 0)
        return fail(CORF_LIMIT, "scalars may have %d different names at most, and '%s' is one more",
                    CORF_MAX_SCALARS, name);
    all->reported[at].sum += value;
    all->reported[at].count++;
    return CORF_OK;
}

corf_status corf_report_scalar(corf_comm *comm, const char *name, double value)
{
    REQUIRE(comm);
    TRY(text_check_name("the scalar's name", name, SCALAR_NAME_SIZE - 1));
    TRY(comm_enter(comm));
    corf_status status = add_scalar(&comm->talk.scalars, name, value);
    pthread_mutex_unlock(&comm->lock); /* there is nothing to send */
    return status;
}
