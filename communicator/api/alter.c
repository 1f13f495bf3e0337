/* Dropping a table, and giving it another optimizer.
 *
 * Another optimizer means rows of another form. So the table is copied to a draft, which the
 * coordinator then gives its name. Until that moment a failure leaves the table as it was. */
#include "communicator/comm.h"
#include "kvstore/rule.h"

static corf_status ask(waiter *waiting, Wire__Alter__Action action, const table *of,
                       const table_spec *wanted, const call **answer)
{
    uint8_t definition[TABLE_SPEC_MAX_ENCODED];
    Wire__Alter alter = WIRE__ALTER__INIT;
    alter.action = action;
    alter.table = of->id;
    if (wanted != NULL)
        alter.definition = (ProtobufCBinaryData){table_spec_encode(wanted, definition), definition};
    return comm_call(waiting, &REQUEST(ALTER, alter, &alter), (slice){0}, answer);
}

static corf_status drop(corf_comm *comm, corf_table *handle)
{
    waiter waiting = wait_for(comm, "a table to be dropped");
    TRY(comm_flush(&waiting)); /* or its last pushes would be refused */
    handle->table->named_at = 0;
    TRY(table_follow(&waiting, handle));
    const call *answer;
    return ask(&waiting, WIRE__ALTER__ACTION__DROP, handle->table, NULL, &answer);
}

corf_status corf_table_drop(corf_table *table)
{
    REQUIRE(table);
    corf_comm *comm = table->comm;
    TRY(comm_enter(comm));
    return comm_leave(comm, rollback_end_change(comm, drop(comm, table)));
}

/* Lays rows of `from` out as rows of `to`: values, then state, then any click counts. */
static void reshape_rows(const table_spec *from, const table_spec *to, const rule *new_rule,
                         const float *old_rows, float *new_rows, size_t count)
{
    size_t old_width = table_spec_row_bytes(from) / sizeof(float);
    size_t new_width = table_spec_row_bytes(to) / sizeof(float);
    size_t counts = from->options.clicks ? 2 : 0;
    bool keeps_state =
        from->options.optimizer.kind == to->options.optimizer.kind && old_width == new_width;
    for (size_t i = 0; i < count; i++, old_rows += old_width, new_rows += new_width) {
        memcpy(new_rows, old_rows, (keeps_state ? old_width : from->options.dim) * sizeof(float));
        if (keeps_state)
            continue;
        rule_reset_state(new_rule, new_rows);
        memcpy(new_rows + new_width - counts, old_rows + old_width - counts,
               counts * sizeof(float));
    }
}

static corf_status copy_scanned(corf_comm *comm, corf_scan *scan, const table *from, table *draft,
                                const rule *new_rule)
{
    for (;;) {
        const uint64_t *keys;
        const void *rows;
        size_t count;
        corf_status status = scan_next(scan, &keys, &rows, &count);
        if (status != CORF_OK)
            return status == CORF_DONE ? CORF_OK : status;
        float *reshaped = calloc(count, table_spec_row_bytes(&draft->spec));
        if (reshaped == NULL)
            return fail_no_memory();
        reshape_rows(&from->spec, &draft->spec, new_rule, rows, reshaped, count);
        status = assign_rows(comm, draft, keys, count, reshaped);
        free(reshaped);
        TRY(status);
    }
}

static corf_status copy_rows(corf_comm *comm, table *from, table *draft)
{
    rule *new_rule;
    TRY(rule_new(&draft->spec, &new_rule));
    corf_scan *scan;
    corf_status status = scan_open(comm, from, 0, &scan);
    if (status == CORF_OK) {
        status = copy_scanned(comm, scan, from, draft, new_rule);
        scan_free(scan);
    }
    rule_free(new_rule);
    return status;
}

/* A draft that cannot even be abandoned is given up when this member leaves, or drafts again. */
static corf_status fill_and_publish(corf_comm *comm, table *from, table *draft)
{
    failure copying = {0};
    failure_keep(&copying, copy_rows(comm, from, draft));
    bool whole = copying.status == CORF_OK;
    waiter waiting = wait_for(comm, "a table to take its new optimizer");
    const call *answer;
    corf_status status =
        ask(&waiting, whole ? WIRE__ALTER__ACTION__PUBLISH : WIRE__ALTER__ACTION__ABANDON, draft,
            NULL, &answer);
    return whole ? status : failure_raise(&copying);
}

/* CORF_DONE once the table has the optimizer. CORF_OK asks for another round. */
static corf_status alter_once(waiter *waiting, corf_table *handle, const corf_optimizer *optimizer)
{
    corf_comm *comm = waiting->comm;
    handle->table->named_at = 0;
    TRY(table_follow(waiting, handle));
    table *from = handle->table;
    corf_table_options options = from->spec.options;
    options.optimizer = *optimizer;
    table_spec wanted;
    TRY(table_spec_make(&wanted, from->spec.name, from->spec.dense, &options));
    if (table_spec_equal(&wanted, &from->spec))
        return CORF_DONE;

    TRY(table_await_values(waiting, from));
    TRY(comm_flush(waiting));
    const call *answer;
    TRY(ask(waiting, WIRE__ALTER__ACTION__DRAFT, from, &wanted, &answer));
    if (answer->verdict == WIRE__ANSWER__VERDICT__WAIT) {
        corf_status status = wait_a_moment(waiting);
        if (status == CORF_TIMEOUT)
            error_set("timed out after %.3g s: another member is changing the optimizer of table "
                      "'%s'",
                      comm->options.timeout, from->spec.name);
        return status;
    }
    table *draft;
    TRY(table_of_answer(comm, answer, &draft));
    if (!table_spec_equal(&wanted, &draft->spec))
        return fail(CORF_CORRUPT, "table '%s': the coordinator's answer is of another table",
                    wanted.name);
    uint64_t routes = comm->talk.routes;
    corf_status status = fill_and_publish(comm, from, draft);
    if (status == CORF_OK) /* the time-out is for waiting, and a large table takes long to copy */
        *waiting = wait_for(comm, waiting->what);
    bool lost_a_server = status == CORF_UNAVAILABLE && comm->talk.view.routes != routes;
    return lost_a_server ? CORF_OK : status;
}

static corf_status set_optimizer(corf_comm *comm, corf_table *handle,
                                 const corf_optimizer *optimizer)
{
    waiter waiting = wait_for(comm, "a table to take its new optimizer");
    while (comm->altering)
        TRY(wait_more(&waiting, AWAIT_THREADS));
    comm->altering = true;
    const table *before = handle->table;
    corf_status status = CORF_OK;
    /* A batch loop redoes what a rollback has undone, and its caller is not told. */
    while (status == CORF_OK ||
           (status == CORF_ROLLED_BACK && comm->loop != NULL && comm_now(comm) < waiting.deadline))
        status = alter_once(&waiting, handle, optimizer);
    comm->altering = false;
    comm->driver->wake(comm->driver);
    if (status != CORF_DONE)
        return status;
    handle->lr = optimizer->lr;
    return handle->table != before ? rollback_end_change(comm, CORF_OK) : CORF_OK;
}

corf_status corf_table_set_optimizer(corf_table *table, const corf_optimizer *optimizer)
{
    REQUIRE(table);
    REQUIRE(optimizer);
    TRY(comm_enter(table->comm));
    return comm_leave(table->comm, set_optimizer(table->comm, table, optimizer));
}
