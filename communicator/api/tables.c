/* Opening tables, their handles, and the plans that they remember. */
#include <inttypes.h>

#include "common/rows.h"
#include "communicator/comm.h"
#include "communicator/geo_copy.h"
#include "communicator/mirror.h"

enum { MOST_REMEMBERED_KEYS = 1 << 22 };

void table_close(corf_comm *comm, table *freed)
{
    for (size_t i = 0; i < PREFETCHES; i++)
        links_cancel(comm, freed->ahead[i]);
    if (freed->copy != NULL)
        links_cancel(comm, freed->copy->answer);
    for (size_t i = 0; i < RECENT_PLANS; i++)
        plan_drop(freed->recent[i]);
    plan_drop(freed->blocks);
    geo_copy_free(freed->copy);
    mirror_free(freed);
    free(freed->first_values);
    free(freed->seen);
    free(freed);
}

static corf_status plan_blocks(corf_comm *comm, table *of)
{
    uint64_t *keys = calloc(of->spec.blocks, sizeof *keys);
    if (keys == NULL)
        return fail_no_memory();
    for (uint64_t block = 0; block < of->spec.blocks; block++)
        keys[block] = of->spec.first_key + block;
    corf_status status =
        plan_new(comm->out.pool, comm->partitions, keys, of->spec.blocks, &of->blocks);
    free(keys);
    return status;
}

static Wire__Answer__Verdict verdict_of(const corf_comm *comm, const call *answer)
{
    return call_is_current(comm, answer) ? answer->verdict : WIRE__ANSWER__VERDICT__WAIT;
}

static corf_status set_up(corf_comm *comm, table *of, const call *answer)
{
    of->id = answer->table;
    of->wire_type = comm->options.wire_type;
    TRY(table_spec_decode(&of->spec, answer->payload.data, answer->payload.size));
    of->awaits_values = of->spec.options.init.kind == CORF_VALUES &&
                        verdict_of(comm, answer) != WIRE__ANSWER__VERDICT__READY;
    of->seen = calloc(comm->partitions, sizeof *of->seen);
    if (of->seen == NULL || !list_room(&comm->tables, 1))
        return fail_no_memory();
    for (size_t link = 0; link < comm->partitions; link++)
        of->seen[link] = NEVER_PULLED;
    return of->spec.dense ? plan_blocks(comm, of) : CORF_OK;
}

corf_status table_of_answer(corf_comm *comm, const call *answer, table **found)
{
    EACH (known, &comm->tables) {
        *found = *known;
        if ((*known)->id == answer->table)
            return CORF_OK;
    }
    table *added = calloc(1, sizeof *added);
    if (added == NULL)
        return fail_no_memory();
    corf_status status = set_up(comm, added, answer);
    if (status != CORF_OK) {
        table_close(comm, added);
        return status;
    }
    *found = comm->tables.items[comm->tables.count++] = added;
    return CORF_OK;
}

/* Names pass to other tables only by a drop or a rollback. The version is never 0. */
static uint64_t catalog_version(const corf_comm *comm)
{
    return (comm->talk.view.rollbacks << 32 | comm->talk.view.dropped) + 1;
}

/* The caller's arrays have the old table's sizes. */
static bool has_same_shape(const table_spec *a, const table_spec *b)
{
    return a->dense == b->dense && a->options.dim == b->options.dim && a->values == b->values;
}

static void hand_down(table *from, table *to)
{
    to->wire_type = from->wire_type;
    if (to->first_values == NULL) {
        to->first_values = from->first_values;
        from->first_values = NULL;
    }
}

corf_status table_follow(waiter *waiting, corf_table *handle)
{
    corf_comm *comm = waiting->comm;
    table *old = handle->table;
    uint64_t version = catalog_version(comm);
    if (old->named_at == version)
        return CORF_OK;
    Wire__Open open = WIRE__OPEN__INIT;
    open.name = old->spec.name;
    open.looks_only = true;
    const call *answer;
    corf_status status = comm_call(waiting, &REQUEST(OPEN, open, &open), (slice){0}, &answer);
    if (status == CORF_NOT_FOUND)
        return fail(status, "table '%s' was dropped", old->spec.name);
    TRY(status);
    table *named;
    TRY(table_of_answer(comm, answer, &named));
    if (!has_same_shape(&old->spec, &named->spec))
        return fail(CORF_NOT_FOUND,
                    "table '%s' was dropped, and its name has gone to a table of "
                    "another shape: open that one",
                    old->spec.name);
    if (named != old && !old->uploading)
        hand_down(old, named);
    named->named_at = version;
    handle->table = named;
    return CORF_OK;
}

corf_status table_declare_values(waiter *waiting, table *of)
{
    corf_comm *comm = waiting->comm;
    TRY(lane_take(waiting, LANE_GENERAL));
    lane_give_back(comm, LANE_GENERAL); /* so the request goes with no wait after the check */
    if (wait_was_rolled_back(waiting))
        return rollback_announce(comm);
    Wire__Open done = WIRE__OPEN__INIT;
    done.name = of->spec.name;
    done.uploaded = true;
    const call *answer;
    TRY(comm_call(waiting, &REQUEST(OPEN, open, &done), (slice){0}, &answer));
    of->awaits_values = wait_was_rolled_back(waiting);
    return of->awaits_values ? rollback_announce(comm) : CORF_OK;
}

/* After a rollback the table simply awaits its values again. */
static corf_status upload(const waiter *waiting, table *of, const float *values)
{
    waiter from_now = *waiting;
    from_now.rollbacks = waiting->comm->rollbacks;
    of->uploading = true;
    corf_status status = assign_blocks(waiting->comm, of, values);
    if (status == CORF_OK)
        status = table_declare_values(&from_now, of);
    of->uploading = false;
    return status == CORF_ROLLED_BACK ? CORF_OK : status;
}

corf_status table_await_values(waiter *waiting, table *of)
{
    char whom[NAME_SIZE] = "another thread";
    while (of->awaits_values) {
        Wire__Open open = WIRE__OPEN__INIT;
        open.name = of->spec.name;
        open.has_values = of->first_values != NULL;
        open.needs_values = true;
        const call *answer;
        TRY(comm_call(waiting, &REQUEST(OPEN, open, &open), (slice){0}, &answer));
        Wire__Answer__Verdict verdict = verdict_of(waiting->comm, answer);
        if (verdict == WIRE__ANSWER__VERDICT__READY) {
            of->awaits_values = false;
        } else if (verdict == WIRE__ANSWER__VERDICT__UPLOAD && !of->uploading &&
                   of->first_values != NULL) {
            TRY(upload(waiting, of, of->first_values));
        } else {
            if (answer->verdict == WIRE__ANSWER__VERDICT__WAIT)
                TEXT_COPY(whom, answer->outcome.text);
            corf_status status = wait_a_moment(waiting);
            if (status == CORF_TIMEOUT)
                error_set("timed out after %.3g s: table '%s' awaits its first values from %s",
                          waiting->comm->options.timeout, of->spec.name, whom);
            TRY(status);
        }
    }
    if (!of->uploading && !waiting->comm->talk.view.values_unsaved) {
        free(of->first_values);
        of->first_values = NULL;
    }
    return CORF_OK;
}

/* A trainer keeps a copy until it is known whose values count, and while a rollback could ask for
 * them again. */
static corf_status offer_values(waiter *waiting, table *of, const float *values,
                                Wire__Answer__Verdict verdict)
{
    if (values == NULL || of->uploading)
        return CORF_OK;
    bool keeps = verdict == WIRE__ANSWER__VERDICT__WAIT || waiting->comm->talk.view.values_unsaved;
    if (keeps && of->first_values == NULL) {
        of->first_values = malloc(of->spec.values * sizeof(float));
        if (of->first_values == NULL)
            return fail_no_memory();
        memcpy(of->first_values, values, of->spec.values * sizeof(float));
    }
    return verdict == WIRE__ANSWER__VERDICT__UPLOAD ? upload(waiting, of, values) : CORF_OK;
}

static corf_status new_handle(corf_comm *comm, table *of, const table_spec *asked,
                              corf_table **made)
{
    corf_table *handle = malloc(sizeof *handle);
    if (handle == NULL || !list_push(&comm->handles, handle)) {
        free(handle);
        return fail_no_memory();
    }
    *handle = (corf_table){comm, of, asked->options.optimizer.lr, asked->options.schedule};
    *made = handle;
    return CORF_OK;
}

/* With no `spec`, it only opens. */
static corf_status open_table(corf_comm *comm, const char *name, const table_spec *spec,
                              const float *values, corf_table **handle)
{
    uint8_t definition[TABLE_SPEC_MAX_ENCODED];
    Wire__Open open = WIRE__OPEN__INIT;
    open.name = (char *)name;
    open.has_values = values != NULL;
    if (spec != NULL)
        open.definition = (ProtobufCBinaryData){table_spec_encode(spec, definition), definition};
    waiter waiting = wait_for(comm, "a table to open");
    uint64_t version = catalog_version(comm);
    const call *answer;
    TRY(comm_call(&waiting, &REQUEST(OPEN, open, &open), (slice){0}, &answer));
    table *opened;
    TRY(table_of_answer(comm, answer, &opened));
    opened->named_at = version;
    /* The caller's arrays have the sizes that it asked for. */
    if (spec != NULL && !table_spec_equal(spec, &opened->spec))
        return fail(CORF_CORRUPT, "table '%s': the coordinator's answer is of another table", name);
    TRY(offer_values(&waiting, opened, values, verdict_of(comm, answer)));
    return new_handle(comm, opened, spec != NULL ? spec : &opened->spec, handle);
}

static corf_status create_table(corf_comm *comm, const char *name, bool dense,
                                const corf_table_options *options, corf_table **handle)
{
    *handle = NULL;
    table_spec spec;
    TRY(table_spec_make(&spec, name, dense, options));
    const float *values = options->init.kind == CORF_VALUES ? options->init.values : NULL;
    size_t bad = values != NULL ? floats_find_nonfinite(values, spec.values) : spec.values;
    if (bad < spec.values)
        return fail(CORF_INVALID, "table '%s': first value %zu is not finite", name, bad);
    TRY(comm_enter(comm));
    return comm_leave(comm, open_table(comm, name, &spec, values, handle));
}

corf_status corf_sparse_table(corf_comm *comm, const char *name, const corf_table_options *options,
                              corf_table **table)
{
    REQUIRE(comm);
    REQUIRE(options);
    REQUIRE(table);
    return create_table(comm, name, false, options, table);
}

corf_status corf_dense_table(corf_comm *comm, const char *name, const corf_table_options *options,
                             corf_table **table)
{
    REQUIRE(comm);
    REQUIRE(options);
    REQUIRE(table);
    return create_table(comm, name, true, options, table);
}

corf_status corf_has_table(corf_comm *comm, const char *name, bool *exists)
{
    REQUIRE(comm);
    REQUIRE(exists);
    TRY(text_check_name("the table's name", name, CORF_MAX_NAME));
    TRY(comm_enter(comm));
    /* Opening it would tell the coordinator that this trainer has no first values for it. */
    Wire__Open open = WIRE__OPEN__INIT;
    open.name = (char *)name;
    open.looks_only = true;
    waiter waiting = wait_for(comm, "the coordinator to look for a table");
    const call *answer;
    corf_status status = comm_call(&waiting, &REQUEST(OPEN, open, &open), (slice){0}, &answer);
    *exists = status == CORF_OK;
    return comm_leave(comm, status == CORF_NOT_FOUND ? CORF_OK : status);
}

corf_status corf_open_table(corf_comm *comm, const char *name, double wait, corf_table **table)
{
    REQUIRE(comm);
    REQUIRE(table);
    *table = NULL;
    TRY(text_check_name("the table's name", name, CORF_MAX_NAME));
    if (!(wait >= 0))
        return fail(CORF_INVALID, "the time to wait for a table must be 0 or more, not %g", wait);
    TRY(comm_enter(comm));
    waiter patience = wait_for(comm, "a table to be created");
    patience.deadline = patience.began + from_seconds(wait);
    corf_status status = open_table(comm, name, NULL, NULL, table);
    while (status == CORF_NOT_FOUND && comm_now(comm) < patience.deadline) {
        status = wait_a_moment(&patience);
        if (status == CORF_OK || status == CORF_TIMEOUT)
            status = open_table(comm, name, NULL, NULL, table);
    }
    return comm_leave(comm, status);
}

corf_status table_enter(corf_table *handle, bool dense, const char *function)
{
    if (handle == NULL)
        return fail(CORF_INVALID, "%s: `table` is NULL", function);
    table *of = handle->table;
    if (of->spec.dense != dense)
        return fail(CORF_INVALID, "%s: table '%s' is %s", function, of->spec.name,
                    of->spec.dense ? "dense" : "sparse");
    TRY(comm_enter(handle->comm));
    waiter waiting = wait_for(handle->comm, "a table's first values");
    corf_status status = table_follow(&waiting, handle);
    if (status == CORF_OK)
        status = table_await_values(&waiting, handle->table);
    return status == CORF_OK ? CORF_OK : comm_leave(handle->comm, status);
}

corf_status table_check_clicks(const table *of)
{
    if (of->spec.options.clicks)
        return CORF_OK;
    return fail(CORF_INVALID, "table '%s' keeps no click counts; create it with `clicks`",
                of->spec.name);
}

static void remember(corf_comm *comm, table *of, plan *used)
{
    if (used->count > MOST_REMEMBERED_KEYS)
        return;
    plan_drop(comm->last_plan);
    comm->last_plan = plan_hold(used);
    if (of->recent[0] == used)
        return;
    plan_drop(of->recent[RECENT_PLANS - 1]);
    for (size_t i = RECENT_PLANS - 1; i > 0; i--)
        of->recent[i] = of->recent[i - 1];
    of->recent[0] = plan_hold(used);
}

static corf_status plan_keys(corf_comm *comm, table *of, const uint64_t *keys, size_t count,
                             plan **made)
{
    plan *known[PREFETCHES + RECENT_PLANS + 1];
    size_t known_count = 0;
    for (size_t i = 0; i < PREFETCHES; i++)
        known[known_count++] = plan_hold(of->ahead[i] != NULL ? of->ahead[i]->plan : NULL);
    for (size_t i = 0; i < RECENT_PLANS; i++)
        known[known_count++] = plan_hold(of->recent[i]);
    known[known_count++] = plan_hold(comm->last_plan); /* tables often share their keys */

    pthread_mutex_unlock(&comm->lock);
    plan *found = NULL;
    for (size_t i = 0; i < known_count; i++) {
        if (found == NULL && plan_fits(known[i], keys, count))
            found = known[i];
        else
            plan_drop(known[i]);
    }
    corf_status status =
        found != NULL ? CORF_OK : plan_new(comm->out.pool, comm->partitions, keys, count, &found);
    pthread_mutex_lock(&comm->lock);
    TRY(status);
    remember(comm, of, found);
    *made = found;
    return CORF_OK;
}

corf_status table_plan(corf_comm *comm, table *of, const uint64_t *keys, size_t count, plan **made)
{
    const table_spec *spec = &of->spec;
    if (spec->dense && count != spec->values)
        return fail(CORF_INVALID, "table '%s' has %" PRIu64 " values, not %zu", spec->name,
                    spec->values, count);
    if (spec->dense) {
        *made = plan_hold(of->blocks);
        return CORF_OK;
    }
    if (count > CORF_MAX_KEYS)
        return fail(CORF_LIMIT, "table '%s': %zu keys are over the limit of 2^28 in one call",
                    spec->name, count);
    if (keys == NULL && count > 0)
        return fail(CORF_INVALID, "table '%s': the keys are NULL", spec->name);
    return plan_keys(comm, of, keys, count, made);
}
