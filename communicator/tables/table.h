/* The tables that a communicator has opened. A table is shared by all handles on it, and stays
 * until the communicator is freed, even if the job drops it. */
#pragma once

#include "communicator/tables/look_ahead.h"
#include "communicator/tables/write_queue.h"

typedef struct table {
    remote_table remote;
    struct table_set *set;
    plan *blocks; /* A dense table's plan of all its blocks. */
    table_queue queue;
    row_cache cache;
    table_ahead ahead;
    size_t local_bytes; /* What its local rows took when they last grew. */
    bool may_overflow;  /* It has had a risky push, whose result no reply has given yet. */
} table;

/* Walk `tables` by index wherever there is a wait, during which another thread may add one. */
typedef struct table_set {
    comm_core *core;
    router *router;
    write_queue writes;
    look_ahead ahead;
    LIST(table *) tables;
    plan *latest_plan;      /* For the key caches. */
    uint64_t mirror_budget; /* What is left of corf_options.mirror_bytes. */
    size_t local_bytes;     /* The sum of the tables'. */
    bool may_overflow;      /* Some table may. */
} table_set;

static inline table *table_of(const operation *op)
{
    return (table *)op->table;
}

void table_set_init(table_set *set, router *routes);

/* Frees the writes, and all that the tables hold. Their own memory is their maker's to free. */
void table_set_free(table_set *set);

/* Sets up a table from its encoded definition, in memory that the caller gives, and adds it. */
corf_status table_set_add(table_set *set, table *added, uint32_t id, slice definition);

/* After a rollback, forgets all writes and all rows, and has the reads in progress made again. */
void table_set_roll_back(table_set *set);

/* A shard reports an overflow only with the reply after the push's own. So for each table that has
 * had a risky push, this asks for a reply. The call that waited for the push can then report it. */
corf_status table_set_await_overflows(table_set *set, waiter *waiting);
void table_note_risky_push(table *self);

/* Checks a call's keys and gives their plan, held. It releases the lock while it works. */
corf_status table_plan(table *self, key_list keys, plan **result);

/* The same for a prefetch of a sparse table, which leaves the plans of its last pulls in place. */
corf_status table_plan_ahead(table *self, key_list keys, plan **result);

/* Plans a dense table's blocks with these numbers, or with NULL, its first `count`. */
corf_status table_plan_blocks(const table *self, const uint64_t *numbers, size_t count,
                              plan **result);

/* Before a read of a dense table is sent, makes it conditional if the table is worth a mirror. */
corf_status table_use_mirror(table *self, waiter *waiting, read_op *read);

/* A prefetch that only asks the servers to have the rows in memory. */
corf_status table_warm(table *self, plan *keys);

/* Waits for room, and queues the writes. It takes them all unless it fails. */
corf_status table_set_hold(waiter *waiting, table_set *set, write_group group);

corf_status table_check_clicks(const table *self);
