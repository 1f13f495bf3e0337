/* The trainer's side of the coordinator's catalog: opening tables by name, following a name to the
 * table that has it now, and uploading a dense table's first values. Names are cached, and looked
 * up again only after some table has been dropped or the job has rolled back. */
#pragma once

#include "communicator/access/handle.h"

/* The handles that a communicator has given out. They last as long as it does. */
typedef struct table_handles {
    training *training;
    LIST(corf_table *) list;
} table_handles;

/* As corf_sparse_table() or corf_dense_table(). It is called without the lock. */
corf_status named_table_create(table_handles *handles, const char *name, bool is_dense,
                               const corf_table_options *options, corf_table **result);

/* As corf_open_table() and corf_has_table(). */
corf_status named_table_open(table_handles *handles, const char *name, double wait,
                             corf_table **result);
corf_status named_table_exists(comm_core *core, const char *name, bool *exists);

/* Gives the table that an answer describes, and adds it if it is new here. */
corf_status named_table_find(table_set *set, const rpc_call *answer, table **result);

/* Moves a handle on to the table that has its name now, or gives CORF_NOT_FOUND if none of its
 * shape has. The second asks the coordinator even if the cached name seems valid. */
corf_status named_table_follow(corf_table *handle, waiter *waiting);
corf_status named_table_refollow(corf_table *handle, table *last_seen, waiter *waiting);

/* Waits until a table has its first values, and uploads them if this trainer is asked to. */
corf_status named_table_await_values(table *target, const mode *mode, waiter *waiting);

/* Counts rows that corf_set_rows() has written. When they are as many as the blocks of a table that
 * awaits its first values, they count as those. */
corf_status named_table_count_rows(table *target, waiter *waiting, size_t count);

/* Begins a public call on a table: as core_enter(), then follows the name and awaits the values. */
corf_status named_table_enter(corf_table *handle, bool is_dense, const char *function);

void named_tables_roll_back(table_set *set);

/* Frees the handles, and the tables' own memory, after table_set_free(). */
void named_tables_free(table_handles *handles);
