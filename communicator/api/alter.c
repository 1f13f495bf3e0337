/* Dropping a table, and giving it another optimizer.
 *
 * Another optimizer means rows of another form, so this is an online schema change by shadow table.
 * The rows are copied to a draft, which the coordinator then gives the table's name. Until that
 * moment, a failure leaves the table as it was. */
#include "communicator/access/assign.h"
#include "communicator/comm.h"

static const char awaited_change[] = "a table to take its new optimizer";

/* `wanted` and `answer` may be NULL. */
static corf_status ask(waiter *waiting, Wire__Alter__Action action, const table *target,
                       const table_spec *wanted, const rpc_call **answer)
{
    uint8_t definition[TABLE_SPEC_MAX_ENCODED];
    Wire__Alter alter = WIRE__ALTER__INIT;
    alter.action = action;
    alter.table = target->remote.id;
    if (wanted != NULL)
        alter.definition = (ProtobufCBinaryData){table_spec_encode(wanted, definition), definition};
    return control_call(waiting, &REQUEST(ALTER, alter, &alter), answer);
}

static corf_status drop(corf_table *handle)
{
    waiter waiting = wait_for(handle->core, "a table to be dropped");
    TRY(training_flush(handle->training, &waiting)); /* Or its last pushes would be rejected. */
    TRY(named_table_refollow(handle, handle->table, &waiting));
    return ask(&waiting, WIRE__ALTER__ACTION__DROP, handle->table, NULL, NULL);
}

corf_status corf_table_drop(corf_table *table)
{
    REQUIRE(table);
    TRY(core_enter(table->core));
    return core_leave(table->core, training_count_change(table->training, drop(table)));
}

/* Lays rows of `from` out as rows of `to`: values, then state, then any click counts. */
static void reshape_rows(const table_spec *from, const table_spec *to, const row_updater *updater,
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
        row_updater_reset_state(updater, new_rows);
        memcpy(new_rows + new_width - counts, old_rows + old_width - counts,
               counts * sizeof(float));
    }
}

/* Returns CORF_DONE after the last chunk. */
static corf_status copy_chunk(corf_scan *scan, const table *source, table *draft, const mode *mode,
                              const row_updater *updater)
{
    const uint64_t *keys;
    const void *rows;
    size_t count;
    TRY(scan_next(scan, &keys, &rows, &count));
    float *reshaped = calloc(count, table_spec_row_bytes(&draft->remote.spec));
    if (reshaped == NULL)
        return fail_no_memory();
    reshape_rows(&source->remote.spec, &draft->remote.spec, updater, rows, reshaped, count);
    corf_status status =
        assign_input(draft, mode, write_input_of(WIRE__WRITE__KIND__ROWS, keys, count, reshaped));
    free(reshaped);
    return status;
}

static corf_status copy_rows(open_scans *scans, table *source, table *draft)
{
    row_updater *updater;
    TRY(row_updater_new(&draft->remote.spec, &updater));
    corf_scan *scan = NULL;
    corf_status status = scan_open(scans, source, 0, &scan);
    while (status == CORF_OK)
        status = copy_chunk(scan, source, draft, scans->training->mode, updater);
    if (scan != NULL)
        scan_free(scan);
    row_updater_free(updater);
    return status == CORF_DONE ? CORF_OK : status;
}

/* A draft that cannot even be abandoned is given up when this member leaves, or drafts again. */
static corf_status fill_and_publish(open_scans *scans, table *source, table *draft)
{
    failure copying = {0};
    failure_keep(&copying, copy_rows(scans, source, draft));
    waiter waiting = wait_for(source->set->core, awaited_change);
    if (copying.status == CORF_OK)
        return ask(&waiting, WIRE__ALTER__ACTION__PUBLISH, draft, NULL, NULL);
    (void)ask(&waiting, WIRE__ALTER__ACTION__ABANDON, draft, NULL, NULL);
    return failure_raise(&copying);
}

/* Returns CORF_DONE once the table has the optimizer, and CORF_OK if it should be called again. */
static corf_status attempt(open_scans *scans, waiter *waiting, corf_table *handle,
                           const corf_optimizer *optimizer)
{
    comm_core *core = handle->core;
    TRY(named_table_refollow(handle, handle->table, waiting));
    table *source = handle->table;
    const table_spec *spec = &source->remote.spec;
    corf_table_options options = spec->options;
    options.optimizer = *optimizer;
    table_spec wanted;
    TRY(table_spec_make(&wanted, spec->name, spec->dense, &options));
    if (table_spec_equal(&wanted, spec))
        return CORF_DONE;

    TRY(named_table_await_values(source, handle->training->mode, waiting));
    TRY(training_flush(handle->training, waiting));
    const rpc_call *answer;
    TRY(ask(waiting, WIRE__ALTER__ACTION__DRAFT, source, &wanted, &answer));
    if (answer->result == WIRE__ANSWER__RESULT__WAIT)
        return reword_timeout(
            wait_before_retry(waiting),
            "timed out after %.3g s: another member is changing the optimizer of table '%s'",
            core->options.timeout, spec->name);
    table *draft;
    TRY(named_table_find(source->set, answer, &draft));
    if (!table_spec_equal(&wanted, &draft->remote.spec))
        return fail(CORF_CORRUPT, "table '%s': the coordinator's answer is of another table",
                    wanted.name);
    uint64_t map_version = core->session.report.map_version;
    corf_status status = fill_and_publish(scans, source, draft);
    if (status == CORF_OK) /* The time-out is for waiting, and a large table takes long to copy. */
        *waiting = wait_for(core, awaited_change);
    bool lost_a_server =
        status == CORF_UNAVAILABLE && core->session.view.map_version != map_version;
    return lost_a_server ? CORF_OK : status;
}

static corf_status set_optimizer(corf_comm *comm, corf_table *handle,
                                 const corf_optimizer *optimizer)
{
    comm_core *core = handle->core;
    waiter waiting = wait_for(core, awaited_change);
    while (comm->is_altering)
        TRY(wait_more(&waiting, AWAIT_THREADS));
    comm->is_altering = true;
    const table *original = handle->table;
    corf_status status = CORF_OK;
    /* A batch loop redoes what a rollback has undone, and its caller is not told. */
    while (status == CORF_OK ||
           (status == CORF_ROLLED_BACK && core->step.in_loop && core_now(core) < waiting.deadline))
        status = attempt(&comm->scans, &waiting, handle, optimizer);
    comm->is_altering = false;
    core_wake(core);
    if (status != CORF_DONE)
        return status;
    handle_set_lr(handle, optimizer->lr);
    return handle->table != original ? training_count_change(handle->training, CORF_OK) : CORF_OK;
}

corf_status corf_table_set_optimizer(corf_table *table, const corf_optimizer *optimizer)
{
    REQUIRE(table);
    REQUIRE(optimizer);
    TRY(core_enter(table->core));
    return core_leave(table->core, set_optimizer(comm_of_table(table), table, optimizer));
}
