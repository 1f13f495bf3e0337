#include "communicator/access/named_table.h"

#include "common/numeric/rows.h"
#include "communicator/access/assign.h"

/* Every table of a table_set is the first field of one of these. */
typedef struct named_table {
    table table;
    uint64_t named_at; /* The catalog's version when it was last known to have its name, or 0. */
    bool awaits_values, is_uploading;
    float *first_values; /* They are kept in case this trainer is asked to upload them. */
    uint64_t rows_set;   /* By corf_set_rows(), since the last rollback. */
} named_table;

static named_table *entry_of(table *target)
{
    return (named_table *)target;
}

/* A name passes to another table only by a drop or a rollback. The version is never 0. */
static uint64_t catalog_version(const comm_core *core)
{
    return (core->session.view.rollbacks << 32 | core->session.view.dropped) + 1;
}

static Wire__Answer__Result result_of(const comm_core *core, const rpc_call *answer)
{
    return control_is_current(core, answer) ? answer->result : WIRE__ANSWER__RESULT__WAIT;
}

/* `open` has only the fields that are not at their defaults. */
static corf_status ask(waiter *waiting, const char *name, Wire__Open open, const rpc_call **answer)
{
    open.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&wire__open__descriptor);
    open.name = (char *)name;
    return control_call(waiting, &REQUEST(OPEN, open, &open), answer);
}

corf_status named_table_find(table_set *set, const rpc_call *answer, table **result)
{
    EACH (known, &set->tables) {
        *result = *known;
        if ((*known)->remote.id == answer->table)
            return CORF_OK;
    }
    named_table *entry = calloc(1, sizeof *entry);
    if (entry == NULL)
        return fail_no_memory();
    corf_status status = table_set_add(set, &entry->table, answer->table, answer->payload);
    if (status != CORF_OK) {
        free(entry);
        return status;
    }
    entry->awaits_values = entry->table.remote.spec.options.init.kind == CORF_VALUES &&
                           result_of(set->core, answer) != WIRE__ANSWER__RESULT__READY;
    *result = &entry->table;
    return CORF_OK;
}

void named_tables_roll_back(table_set *set)
{
    EACH (target, &set->tables) {
        entry_of(*target)->awaits_values = (*target)->remote.spec.options.init.kind == CORF_VALUES;
        entry_of(*target)->rows_set = 0;
    }
}

void named_tables_free(table_handles *handles)
{
    table_set *set = handles->training->tables;
    EACH (handle, &handles->list)
        free(*handle);
    EACH (target, &set->tables) {
        free(entry_of(*target)->first_values);
        free(*target);
    }
    free(handles->list.items);
    free(set->tables.items);
}

/* ---- Following a name ---- */

static void hand_down(named_table *from, named_table *to)
{
    to->table.remote.wire_type = from->table.remote.wire_type;
    if (to->first_values == NULL) {
        to->first_values = from->first_values;
        from->first_values = NULL;
    }
}

corf_status named_table_follow(corf_table *handle, waiter *waiting)
{
    table *old = handle->table;
    uint64_t version = catalog_version(handle->core);
    if (entry_of(old)->named_at == version)
        return CORF_OK;
    const table_spec *spec = &old->remote.spec;
    const rpc_call *answer;
    corf_status status = ask(waiting, spec->name, (Wire__Open){.looks_only = true}, &answer);
    TRY(status == CORF_NOT_FOUND ? fail(status, "table '%s' was dropped", spec->name) : status);
    table *successor;
    TRY(named_table_find(old->set, answer, &successor));
    /* The caller's arrays have the old table's sizes. */
    const table_spec *other = &successor->remote.spec;
    if (spec->dense != other->dense || spec->options.dim != other->options.dim ||
        spec->values != other->values)
        return fail(CORF_NOT_FOUND,
                    "table '%s' was dropped, and its name has gone to a table of another shape: "
                    "open that one",
                    spec->name);
    if (successor != old && !entry_of(old)->is_uploading)
        hand_down(entry_of(old), entry_of(successor));
    entry_of(successor)->named_at = version;
    handle_move(handle, successor);
    return CORF_OK;
}

corf_status named_table_refollow(corf_table *handle, table *last_seen, waiter *waiting)
{
    entry_of(last_seen)->named_at = 0;
    return named_table_follow(handle, waiting);
}

/* ---- First values ---- */

/* Tells the coordinator that the first values are in, unless a rollback has undone them. */
static corf_status declare_values(named_table *entry, waiter *waiting)
{
    /* Waiting for the channel first lets the request follow the check with no wait between. */
    TRY(control_take(waiting, CHANNEL_GENERAL));
    core_release_channel(waiting->core, CHANNEL_GENERAL);
    TRY(wait_check_rollback(waiting));
    TRY(ask(waiting, entry->table.remote.spec.name, (Wire__Open){.uploaded = true}, NULL));
    entry->awaits_values = wait_was_rolled_back(waiting);
    return wait_check_rollback(waiting);
}

corf_status named_table_count_rows(table *target, waiter *waiting, size_t count)
{
    named_table *entry = entry_of(target);
    entry->rows_set += count;
    bool is_complete = entry->awaits_values && entry->rows_set >= target->remote.spec.blocks;
    return is_complete ? declare_values(entry, waiting) : CORF_OK;
}

/* After a rollback the table simply awaits its values again. */
static corf_status upload(named_table *entry, const mode *mode, waiter waiting, const float *values)
{
    ASSERT(!entry->is_uploading);
    waiting.rollbacks = waiting.core->rollbacks;
    entry->is_uploading = true;
    write_input input =
        write_input_of(WIRE__WRITE__KIND__ASSIGN, NULL, entry->table.remote.spec.values, values);
    corf_status status = assign_input(&entry->table, mode, input);
    if (status == CORF_OK)
        status = declare_values(entry, &waiting);
    entry->is_uploading = false;
    return status == CORF_ROLLED_BACK ? CORF_OK : status;
}

corf_status named_table_await_values(table *target, const mode *mode, waiter *waiting)
{
    named_table *entry = entry_of(target);
    const char *name = target->remote.spec.name;
    char uploader[NAME_SIZE] = "another thread";
    while (entry->awaits_values) {
        Wire__Open open = {.has_values = entry->first_values != NULL, .needs_values = true};
        const rpc_call *answer;
        TRY(ask(waiting, name, open, &answer));
        Wire__Answer__Result result = result_of(waiting->core, answer);
        if (result == WIRE__ANSWER__RESULT__READY) {
            entry->awaits_values = false;
        } else if (result == WIRE__ANSWER__RESULT__UPLOAD && !entry->is_uploading &&
                   entry->first_values != NULL) {
            TRY(upload(entry, mode, *waiting, entry->first_values));
        } else {
            if (answer->result == WIRE__ANSWER__RESULT__WAIT)
                TEXT_COPY(uploader, answer->outcome.text);
            TRY(reword_timeout(wait_before_retry(waiting),
                               "timed out after %.3g s: table '%s' awaits its first values from %s",
                               waiting->core->options.timeout, name, uploader));
        }
    }
    if (!entry->is_uploading && !waiting->core->session.view.values_unsaved) {
        free(entry->first_values);
        entry->first_values = NULL;
    }
    return CORF_OK;
}

/* A trainer keeps its values until it is known whose count, and for as long as a rollback could ask
 * for them again. */
static corf_status offer_values(named_table *entry, const mode *mode, const waiter *waiting,
                                const float *values, Wire__Answer__Result result)
{
    if (values == NULL || entry->is_uploading)
        return CORF_OK;
    bool keeps = result == WIRE__ANSWER__RESULT__WAIT || waiting->core->session.view.values_unsaved;
    if (keeps && entry->first_values == NULL) {
        size_t size = entry->table.remote.spec.values * sizeof(float);
        if ((entry->first_values = malloc(size)) == NULL)
            return fail_no_memory();
        memcpy(entry->first_values, values, size);
    }
    return result == WIRE__ANSWER__RESULT__UPLOAD ? upload(entry, mode, *waiting, values) : CORF_OK;
}

/* ---- Opening ---- */

/* With no `spec`, it does not create the table. */
static corf_status open_table(table_handles *handles, const char *name, const table_spec *spec,
                              const float *values, corf_table **result)
{
    training *work = handles->training;
    uint8_t definition[TABLE_SPEC_MAX_ENCODED];
    Wire__Open open = {.has_values = values != NULL};
    if (spec != NULL)
        open.definition = (ProtobufCBinaryData){table_spec_encode(spec, definition), definition};
    waiter waiting = wait_for(work->core, "a table to open");
    uint64_t version = catalog_version(work->core);
    const rpc_call *answer;
    TRY(ask(&waiting, name, open, &answer));
    table *target;
    TRY(named_table_find(work->tables, answer, &target));
    entry_of(target)->named_at = version;
    /* The caller's arrays have the sizes that it asked for. */
    if (spec != NULL && !table_spec_equal(spec, &target->remote.spec))
        return fail(CORF_CORRUPT, "table '%s': the coordinator's answer is of another table", name);
    TRY(offer_values(entry_of(target), work->mode, &waiting, values,
                     result_of(work->core, answer)));

    corf_table *handle = malloc(sizeof *handle);
    if (handle == NULL || !list_push(&handles->list, handle)) {
        free(handle);
        return fail_no_memory();
    }
    const corf_table_options *options = spec ? &spec->options : &target->remote.spec.options;
    *handle = (corf_table){work->core, work, target, options->optimizer.lr, options->schedule};
    *result = handle;
    return CORF_OK;
}

corf_status named_table_create(table_handles *handles, const char *name, bool is_dense,
                               const corf_table_options *options, corf_table **result)
{
    comm_core *core = handles->training->core;
    *result = NULL;
    table_spec spec;
    TRY(table_spec_make(&spec, name, is_dense, options));
    const float *values = options->init.kind == CORF_VALUES ? options->init.values : NULL;
    size_t bad = values != NULL ? floats_find_nonfinite(values, spec.values) : spec.values;
    if (bad < spec.values)
        return fail(CORF_INVALID, "table '%s': first value %zu is not finite", name, bad);
    TRY(core_enter(core));
    return core_leave(core, open_table(handles, name, &spec, values, result));
}

corf_status named_table_open(table_handles *handles, const char *name, double wait,
                             corf_table **result)
{
    waiter patience = wait_for(handles->training->core, "a table to be created");
    patience.deadline = patience.began + from_seconds(wait);
    corf_status status = open_table(handles, name, NULL, NULL, result);
    while (status == CORF_NOT_FOUND && core_now(patience.core) < patience.deadline) {
        status = wait_before_retry(&patience);
        if (status == CORF_OK || status == CORF_TIMEOUT)
            status = open_table(handles, name, NULL, NULL, result);
    }
    return status;
}

/* Opening it would tell the coordinator that this trainer has no first values for it. */
corf_status named_table_exists(comm_core *core, const char *name, bool *exists)
{
    waiter waiting = wait_for(core, "the coordinator to look for a table");
    corf_status status = ask(&waiting, name, (Wire__Open){.looks_only = true}, NULL);
    *exists = status == CORF_OK;
    return status == CORF_NOT_FOUND ? CORF_OK : status;
}

corf_status named_table_enter(corf_table *handle, bool is_dense, const char *function)
{
    if (handle == NULL)
        return fail(CORF_INVALID, "%s: `table` is NULL", function);
    if (handle_spec(handle)->dense != is_dense)
        return fail(CORF_INVALID, "%s: table '%s' is %s", function, handle_spec(handle)->name,
                    is_dense ? "sparse" : "dense");
    TRY(core_enter(handle->core));
    waiter waiting = wait_for(handle->core, "a table's first values");
    corf_status status = named_table_follow(handle, &waiting);
    if (status == CORF_OK)
        status = named_table_await_values(handle->table, handle->training->mode, &waiting);
    return status == CORF_OK ? CORF_OK : core_leave(handle->core, status);
}
