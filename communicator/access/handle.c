/* What a program may ask of a handle at any time, also after a failure or in a forked child. */
#include <math.h>

#include "common/optimizer_spec.h"
#include "common/sized.h"
#include "communicator/comm.h"

static const nanoseconds step_freshness = 50 * MILLISECOND;

/* In a child the lock may be held by a thread that does not exist there. */
static bool lock(corf_comm *comm)
{
    return comm_is_own(comm) && pthread_mutex_lock(&comm->lock) == 0;
}

static void unlock(corf_comm *comm, bool locked)
{
    if (locked)
        pthread_mutex_unlock(&comm->lock);
}

static standing standing_of(corf_comm *comm)
{
    if (comm == NULL)
        return (standing){.rank = -1};
    bool locked = lock(comm);
    standing copy = comm->standing;
    unlock(comm, locked);
    return copy;
}

int32_t corf_rank(corf_comm *comm)
{
    return standing_of(comm).rank;
}

int32_t corf_world_size(corf_comm *comm)
{
    return standing_of(comm).world_size;
}

uint64_t corf_generation(corf_comm *comm)
{
    return standing_of(comm).generation;
}

uint64_t corf_rollbacks(corf_comm *comm)
{
    return standing_of(comm).rollbacks;
}

uint64_t corf_global_step(corf_comm *comm)
{
    if (comm == NULL)
        return 0;
    bool locked = lock(comm);
    session *talk = &comm->talk;
    if (locked && comm_now(comm) - talk->viewed_at > step_freshness) {
        waiter waiting = wait_for(comm, "the global step");
        (void)comm_refresh(&waiting); /* failing that, the last one known */
    }
    uint64_t step = comm_global_step(comm);
    unlock(comm, locked);
    return step;
}

static uint64_t count_of(corf_comm *comm, const uint64_t *counter)
{
    bool locked = lock(comm);
    uint64_t count = *counter;
    unlock(comm, locked);
    return count;
}

uint64_t corf_bytes_sent(corf_comm *comm)
{
    return comm != NULL ? count_of(comm, &comm->bytes_sent) : 0;
}

uint64_t corf_bytes_received(corf_comm *comm)
{
    return comm != NULL ? count_of(comm, &comm->bytes_received) : 0;
}

bool corf_is_running(corf_comm *comm)
{
    if (comm == NULL || !lock(comm))
        return false;
    bool running = comm->ended.status == CORF_OK && !comm->closing;
    unlock(comm, true);
    return running;
}

const char *corf_coordinator(corf_comm *comm)
{
    return comm != NULL ? comm->address : "";
}

const char *corf_table_name(const corf_table *table)
{
    return table != NULL ? table->table->spec.name : "";
}

bool corf_table_is_dense(const corf_table *table)
{
    return table != NULL && table->table->spec.dense;
}

double corf_table_lr(corf_table *table)
{
    if (table == NULL)
        return NAN;
    bool locked = lock(table->comm);
    double lr = table->lr;
    unlock(table->comm, locked);
    return lr;
}

corf_status corf_table_set_lr(corf_table *table, double lr)
{
    REQUIRE(table);
    if (!rate_is_valid(lr))
        return fail(CORF_INVALID,
                    "a learning rate must be finite as a float32, and 0 or more, not %g", lr);
    bool locked = lock(table->comm);
    table->lr = lr;
    unlock(table->comm, locked);
    return CORF_OK;
}

corf_type corf_table_wire_type(const corf_table *table)
{
    return table != NULL ? table->table->wire_type : CORF_FLOAT32;
}

corf_status corf_table_set_wire_type(corf_table *table, corf_type type)
{
    REQUIRE(table);
    TRY(options_check_wire_type(type));
    table->table->wire_type = type;
    return CORF_OK;
}

corf_status corf_table_definition(corf_table *table, corf_table_options *options)
{
    REQUIRE(table);
    REQUIRE(options);
    TRY(sized_check(options->size, "CORF_TABLE_OPTIONS_INIT"));
    corf_table_options own = table->table->spec.options;
    own.optimizer.lr = corf_table_lr(table);
    own.schedule = table->schedule;
    sized_give(options, options->size, &own, sizeof own);
    return CORF_OK;
}
