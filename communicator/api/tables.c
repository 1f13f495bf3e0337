/* The public calls on tables that need more of a communicator than a handle has. The others are in
 * access/: see push.c, pull.c and handle.c. */
#include "communicator/access/prefetch.h"
#include "communicator/access/pull.h"
#include "communicator/access/push.h"
#include "communicator/comm.h"

corf_status corf_sparse_table(corf_comm *comm, const char *name, const corf_table_options *options,
                              corf_table **table)
{
    REQUIRE(comm);
    REQUIRE(options);
    REQUIRE(table);
    return named_table_create(&comm->handles, name, false, options, table);
}

corf_status corf_dense_table(corf_comm *comm, const char *name, const corf_table_options *options,
                             corf_table **table)
{
    REQUIRE(comm);
    REQUIRE(options);
    REQUIRE(table);
    return named_table_create(&comm->handles, name, true, options, table);
}

corf_status corf_has_table(corf_comm *comm, const char *name, bool *exists)
{
    REQUIRE(comm);
    REQUIRE(exists);
    TRY(text_check_name("the table's name", name, CORF_MAX_NAME));
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, named_table_exists(&comm->core, name, exists));
}

corf_status corf_open_table(corf_comm *comm, const char *name, double wait, corf_table **table)
{
    REQUIRE(comm);
    REQUIRE(table);
    *table = NULL;
    TRY(text_check_name("the table's name", name, CORF_MAX_NAME));
    if (!(wait >= 0))
        return fail(CORF_INVALID, "the time to wait for a table must be 0 or more, not %g", wait);
    TRY(core_enter(&comm->core));
    return core_leave(&comm->core, named_table_open(&comm->handles, name, wait, table));
}

corf_status corf_pull(corf_comm *comm, const corf_pull_request *requests, size_t count)
{
    REQUIRE(comm);
    if (count > 0)
        REQUIRE(requests);
    return pull_requests(&comm->training, requests, NULL, count);
}

corf_status corf_pull_bags(corf_comm *comm, const corf_pull_request *requests,
                           const corf_bags *bags, size_t count)
{
    REQUIRE(comm);
    if (count > 0) {
        REQUIRE(requests);
        REQUIRE(bags);
    }
    return pull_requests(&comm->training, requests, bags, count);
}

corf_status corf_pull_many(corf_comm *comm, const corf_lookup *lookups, size_t count)
{
    REQUIRE(comm);
    if (count > 0)
        REQUIRE(lookups);
    return pull_tables(&comm->training, lookups, count);
}

corf_status corf_prefetch_many(corf_comm *comm, const corf_lookup *lookups, size_t count)
{
    REQUIRE(comm);
    if (count > 0)
        REQUIRE(lookups);
    return prefetch_tables(&comm->training, lookups, count);
}

corf_status corf_push_many(corf_comm *comm, const corf_lookup *lookups, size_t count)
{
    REQUIRE(comm);
    if (count > 0)
        REQUIRE(lookups);
    return push_tables(&comm->training, lookups, count);
}

corf_status corf_scan_open(corf_table *table, uint64_t since_step, corf_scan **scan)
{
    REQUIRE(table);
    REQUIRE(scan);
    *scan = NULL;
    TRY(named_table_enter(table, corf_table_is_dense(table), __func__));
    return core_leave(table->core,
                      scan_open(&comm_of_table(table)->scans, table->table, since_step, scan));
}
