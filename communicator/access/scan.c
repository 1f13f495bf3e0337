/* Reading a snapshot of a table: shard after shard, with the next portion on its way while the
 * caller has this one. */
#include "communicator/comm.h"
#include "kvstore/rule.h"

struct corf_scan {
    corf_comm *comm;
    table *table;
    uint64_t serial, step, routes, rollbacks;
    LIST(uint32_t)
    partitions; /* one of each shard that is still to be read, the present one last */
    uint64_t portion;
    operation *given, *coming;

    /* A dense block that has never been written is not stored, and is made here. */
    bool *has_block;
    uint64_t next_block;
    rule *rule;
    float *made_row;
    LIST(uint64_t) blocks;
};

size_t corf_table_row_size(const corf_table *table)
{
    return table != NULL ? table_spec_row_bytes(&table->table->spec) : 0;
}

uint64_t corf_scan_step(const corf_scan *scan)
{
    return scan != NULL ? scan->step : 0;
}

void scan_free(corf_scan *scan)
{
    corf_comm *comm = scan->comm;
    comm->talk.scans_closed = comm->scan_count;
    for (size_t i = comm->scans.count; i-- > 0;) {
        if (comm->scans.items[i] == scan)
            list_remove(&comm->scans, i, 1);
        else
            comm->talk.scans_closed =
                MIN(comm->talk.scans_closed, comm->scans.items[i]->serial - 1);
    }
    links_cancel(comm, scan->coming);
    operation_free(scan->given);
    rule_free(scan->rule);
    free(scan->partitions.items);
    free(scan->has_block);
    free(scan->made_row);
    free(scan->blocks.items);
    free(scan);
}

void corf_scan_close(corf_scan *scan)
{
    if (scan == NULL || !comm_is_own(scan->comm))
        return;
    corf_comm *comm = scan->comm;
    failure before = {0};
    failure_keep(&before, CORF_INVALID); /* the caller may be about to report corf_last_error() */
    pthread_mutex_lock(&comm->lock);
    scan_free(scan);
    if (comm_check_running(comm) == CORF_OK)
        session_beat(&comm->talk, comm_now(comm));
    (void)comm_leave(comm, failure_raise(&before));
}

/* Each shard's snapshot has the partitions that it headed then. */
static bool is_intact(const corf_scan *scan)
{
    const session *talk = &scan->comm->talk;
    return scan->routes == talk->routes && scan->routes == talk->view.routes;
}

static corf_status take_snapshot(waiter *waiting, corf_scan *scan, uint64_t since_step)
{
    corf_comm *comm = waiting->comm;
    for (;;) {
        TRY(table_await_values(waiting, scan->table));
        Wire__Scan message = WIRE__SCAN__INIT;
        message.serial = scan->serial = ++comm->scan_count;
        message.table = scan->table->id;
        message.since_step = since_step;
        scan->routes = comm->talk.routes;
        scan->rollbacks = comm->rollbacks;
        const call *answer;
        TRY(comm_call(waiting, &REQUEST(SCAN, scan, &message), (slice){0}, &answer));
        scan->step = answer->value;
        if (answer->verdict == WIRE__ANSWER__VERDICT__READY && is_intact(scan))
            return CORF_OK;
        corf_status status = wait_a_moment(waiting);
        if (status == CORF_TIMEOUT)
            error_set("timed out after %.3g s waiting for the partitions to stop moving",
                      comm->options.timeout);
        TRY(status);
    }
}

static corf_status list_shards(corf_scan *scan)
{
    const corf_comm *comm = scan->comm;
    for (uint32_t link = (uint32_t)comm->links.count; link-- > 0;) {
        uint32_t partition = 0;
        while (partition < comm->partitions && comm->owners[partition] != link)
            partition++;
        if (partition < comm->partitions && !list_push(&scan->partitions, partition))
            return fail_no_memory();
    }
    return CORF_OK;
}

static corf_status prepare_blocks(corf_scan *scan)
{
    const table_spec *spec = &scan->table->spec;
    scan->has_block = calloc(spec->blocks, sizeof *scan->has_block);
    scan->made_row = calloc(1, table_spec_row_bytes(spec));
    if (scan->has_block == NULL || scan->made_row == NULL)
        return fail_no_memory();
    return rule_new(spec, &scan->rule);
}

static corf_status prepare_scan(corf_scan *scan, uint64_t since_step)
{
    waiter waiting = wait_for(scan->comm, "a snapshot of the table");
    TRY(comm_flush(&waiting));
    TRY(take_snapshot(&waiting, scan, since_step));
    TRY(list_shards(scan));
    return scan->table->spec.dense && since_step == 0 ? prepare_blocks(scan) : CORF_OK;
}

corf_status scan_open(corf_comm *comm, table *of, uint64_t since_step, corf_scan **scan)
{
    corf_scan *made = malloc(sizeof *made);
    if (made == NULL || !list_push(&comm->scans, made)) {
        free(made);
        return fail_no_memory();
    }
    *made = (corf_scan){.comm = comm, .table = of, .serial = comm->scan_count + 1};
    corf_status status = prepare_scan(made, since_step);
    if (status == CORF_OK)
        *scan = made;
    else
        scan_free(made);
    return status;
}

corf_status corf_scan_open(corf_table *table, uint64_t since_step, corf_scan **scan)
{
    REQUIRE(table);
    REQUIRE(scan);
    *scan = NULL;
    TRY(table_enter(table, corf_table_is_dense(table), __func__));
    return comm_leave(table->comm, scan_open(table->comm, table->table, since_step, scan));
}

static corf_status ask_ahead(corf_scan *scan)
{
    if (scan->coming != NULL || scan->partitions.count == 0)
        return CORF_OK;
    uint32_t partition = scan->partitions.items[scan->partitions.count - 1];
    TRY(operation_new_scan(scan->comm, scan->table, partition, &scan->coming));
    scan->coming->scan = scan->serial;
    scan->coming->portion = ++scan->portion;
    links_dispatch(scan->comm, scan->coming);
    return CORF_OK;
}

static corf_status check_intact(const corf_scan *scan)
{
    if (scan->rollbacks != scan->comm->rollbacks)
        return rollback_announce(scan->comm);
    if (!is_intact(scan))
        return fail(CORF_UNAVAILABLE,
                    "table '%s': a server was lost while it was being read; "
                    "begin again",
                    scan->table->spec.name);
    return CORF_OK;
}

static corf_status receive_portion(waiter *waiting, corf_scan *scan)
{
    TRY(ask_ahead(scan));
    corf_status status = read_await(waiting, scan->coming);
    TRY(check_intact(scan));
    TRY(status);
    scan->given = scan->coming;
    scan->coming = NULL;
    if (scan->given->last) {
        scan->partitions.count--;
        scan->portion = 0;
    }
    return ask_ahead(scan);
}

static corf_status number_blocks(corf_scan *scan, const uint64_t **keys, size_t count)
{
    const table_spec *spec = &scan->table->spec;
    if (!list_room(&scan->blocks, count))
        return fail_no_memory();
    for (size_t i = 0; i < count; i++) {
        uint64_t block = scan->blocks.items[i] = (*keys)[i] - spec->first_key;
        if (block >= spec->blocks)
            return fail(CORF_CORRUPT, "table '%s': a server has a block that is not one of its",
                        spec->name);
        if (scan->has_block != NULL)
            scan->has_block[block] = true;
    }
    *keys = scan->blocks.items;
    return CORF_OK;
}

static bool make_block(corf_scan *scan)
{
    const table_spec *spec = &scan->table->spec;
    while (scan->next_block < spec->blocks && scan->has_block[scan->next_block])
        scan->next_block++;
    if (scan->next_block == spec->blocks)
        return false;
    scan->has_block[scan->next_block] = true;
    rule_initial_values(scan->rule, spec->first_key + scan->next_block, scan->made_row);
    rule_reset_state(scan->rule, scan->made_row);
    return true;
}

corf_status scan_next(corf_scan *scan, const uint64_t **keys, const void **rows, size_t *count)
{
    while (scan->partitions.count > 0) {
        operation_free(scan->given);
        scan->given = NULL;
        waiter waiting = wait_for(scan->comm, "rows of the table");
        TRY(receive_portion(&waiting, scan));
        *keys = scan->given->found.data;
        *rows = scan->given->values.data;
        *count = scan->given->found.size / sizeof **keys;
        if (*count > 0)
            return scan->table->spec.dense ? number_blocks(scan, keys, *count) : CORF_OK;
    }
    if (scan->has_block == NULL || !make_block(scan))
        return fail(CORF_DONE, "the scan has no more rows");
    *keys = &scan->next_block;
    *rows = scan->made_row;
    *count = 1;
    return CORF_OK;
}

corf_status corf_scan_next(corf_scan *scan, const uint64_t **keys, const void **rows, size_t *count)
{
    REQUIRE(scan);
    REQUIRE(keys);
    REQUIRE(rows);
    REQUIRE(count);
    *count = 0;
    TRY(comm_enter(scan->comm));
    return comm_leave(scan->comm, scan_next(scan, keys, rows, count));
}

corf_status corf_scan_mark_saved(corf_scan *scan)
{
    REQUIRE(scan);
    corf_comm *comm = scan->comm;
    TRY(comm_enter(comm));
    if (scan->partitions.count > 0)
        return comm_leave(comm, fail(CORF_INVALID, "the scan has not been read to its end"));
    Wire__Scan message = WIRE__SCAN__INIT;
    message.serial = scan->serial;
    message.table = scan->table->id;
    message.saved = true;
    waiter waiting = wait_for(comm, "the coordinator");
    const call *answer;
    return comm_leave(comm,
                      comm_call(&waiting, &REQUEST(SCAN, scan, &message), (slice){0}, &answer));
}
