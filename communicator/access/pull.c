#include "communicator/access/pull.h"

#include "common/numeric/rows.h"
#include "communicator/access/lookup.h"
#include "communicator/access/named_table.h"
#include "communicator/rpc/bag_read.h"

/* A reader outside the steps tries this often for one step's values before it holds commits up. */
enum { OPTIMISTIC_TRIES = 3 };

/* The share of a pull that one lookup has. */
typedef struct pull_part {
    const corf_lookup *request;
    table *table;
    plan *plan;
    coming_pull ahead; /* If it has reads, `read` is NULL until they are merged. */
    read_op *read;
} pull_part;

typedef struct pull_call {
    waiter waiting;
    const mode *mode;
    router *router;
    Wire__Read__Kind kind;
    pull_part *items;
    size_t count;
    bool may_look_ahead; /* Only the first try does. */
} pull_call;

static corf_status plan_part(pull_call *pull, pull_part *part)
{
    const corf_lookup *request = part->request;
    TRY(lookup_check_table(request, pull->waiting.core, "pull"));
    TRY(named_table_follow(request->table, &pull->waiting));
    part->table = request->table->table;
    const table_spec *spec = &part->table->remote.spec;
    plan_drop(part->plan);
    part->plan = NULL;
    if (pull->kind == WIRE__READ__KIND__SIZE)
        return CORF_OK;
    if (lookup_has_bags(request) && request->found != NULL)
        return fail(CORF_INVALID, "table '%s': bags need a sparse table, and no `found`",
                    spec->name);
    TRY(lookup_check_layout(request, spec));
    if (request->values == NULL && lookup_row_count(request) > 0)
        return fail(CORF_INVALID, "table '%s': the array to pull into is NULL", spec->name);
    return table_plan(part->table, lookup_keys(request), &part->plan);
}

static bool is_local(const pull_call *pull)
{
    return pull->kind == WIRE__READ__KIND__VALUES && mode_trains_locally(pull->mode);
}

static void cancel_reads(router *routes, pull_part *part)
{
    coming_pull_cancel(&part->ahead, routes);
    router_cancel(routes, part->read);
    part->read = NULL;
}

/* Gives a part its read: a prefetch, a new one on its way, or one for the local rows to fill. */
static corf_status begin_read(pull_call *pull, pull_part *part)
{
    table *source = part->table;
    bool is_dense = source->remote.spec.dense;
    bool job_commits = pull->waiting.core->session.view.sync;
    cancel_reads(pull->router, part);
    if (pull->may_look_ahead && part->request->found == NULL &&
        look_ahead_take(&source->ahead, part->plan, &part->ahead))
        return CORF_OK;
    if (pull->kind == WIRE__READ__KIND__VALUES && !is_local(pull) && !job_commits &&
        part->request->found == NULL)
        part->read = row_cache_take_prefetch(&source->cache, part->plan);
    if (part->read != NULL)
        return CORF_OK;

    TRY(read_new(&source->remote, part->plan, pull->kind, &part->read));
    part->read->wants_found = part->request->found != NULL;
    part->read->dense_out = is_dense ? part->request->values : NULL;
    if (is_local(pull))
        return CORF_OK;
    if (pull->mode->send_queued != NULL)
        pull->mode->send_queued(source);
    if (is_dense)
        TRY(table_use_mirror(source, &pull->waiting, part->read));
    if (lookup_has_bags(part->request))
        bag_read_prepare(part->read, &part->request->bags, &pull->router->runs, job_commits);
    router_send_read(pull->router, part->read);
    return CORF_OK;
}

/* CORF_DONE if its reads were made ahead, and turn out not to serve. */
static corf_status await_read(pull_call *pull, pull_part *part, nanoseconds began)
{
    if (part->read == NULL)
        return look_ahead_await(&part->table->ahead, &pull->waiting, &part->ahead, began);
    return is_local(pull) ? pull->mode->pull(&pull->waiting, part->table, part->read)
                          : router_await_read(pull->router, &pull->waiting, part->read);
}

static corf_status read_once(pull_call *pull, bool *is_one_step)
{
    nanoseconds began = pull->waiting.began;
    EACH (part, pull)
        TRY(begin_read(pull, part));
    pull->may_look_ahead = false;
    /* The rows that any table lacks locally are asked for first, so this is one round trip too. */
    EACH (part, pull)
        if (is_local(pull) && pull->count > 1 && part->table->cache.prefetches[0] == NULL)
            TRY(pull->mode->prefetch(part->table, part->plan));
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    EACH (part, pull) {
        corf_status status = await_read(pull, part, began);
        if (status == CORF_DONE)
            return CORF_OK;
        TRY(status);
        const read_op *read = part->read != NULL ? part->read : part->ahead.latest;
        least = MIN(least, read->least_step);
        most = MAX(most, read->most_step);
    }
    *is_one_step = least >= most;
    return CORF_OK;
}

static corf_status read_one_step(pull_call *pull)
{
    const comm_core *core = pull->waiting.core;
    if (core->session.view.sync && core->options.role == CORF_CLIENT)
        TRY(control_refresh_view(&pull->waiting));
    bool is_one_step = false;
    for (int tries = 0; tries < OPTIMISTIC_TRIES && !is_one_step; tries++)
        TRY(read_once(pull, &is_one_step));
    if (is_one_step)
        return CORF_OK;
    /* After a failure the hold is not lifted. It runs out by itself. */
    while (!is_one_step) {
        TRY(control_call(&pull->waiting, &REQUEST(HOLD, hold, true), NULL));
        TRY(read_once(pull, &is_one_step));
    }
    return control_call(&pull->waiting, &REQUEST(HOLD, hold, false), NULL);
}

static corf_status read_tables(pull_call *pull)
{
    pull->waiting.rollbacks = pull->waiting.core->rollbacks;
    EACH (part, pull)
        TRY(plan_part(pull, part));
    EACH (part, pull)
        TRY(named_table_await_values(part->table, pull->mode, &pull->waiting));
    return read_one_step(pull);
}

/* A shard may hear that a table was dropped before this member does. Returns CORF_OK if another
 * table has the name now, so that the pull can be made again. */
static corf_status follow_dropped(pull_call *pull)
{
    failure refusal = {0};
    failure_keep(&refusal, CORF_NOT_FOUND);
    bool has_moved = wait_was_rolled_back(&pull->waiting);
    EACH (part, pull) {
        if (part->table == NULL)
            break;
        TRY(named_table_refollow(part->request->table, part->table, &pull->waiting));
        has_moved |= part->request->table->table != part->table;
    }
    return has_moved ? CORF_OK : failure_raise(&refusal);
}

/* After a rollback it reads again, because some values may be from before that, and some tables may
 * await their first values anew. */
static corf_status read_all(pull_call *pull)
{
    corf_status status;
    do {
        status = read_tables(pull);
        TRY(status == CORF_NOT_FOUND ? follow_dropped(pull) : status);
    } while (status != CORF_OK || wait_was_rolled_back(&pull->waiting));
    EACH (part, pull)
        if (pull->kind == WIRE__READ__KIND__VALUES && !is_local(pull) && part->read != NULL)
            router_note_pull(pull->router, part->read);
    return CORF_OK;
}

static void deliver(pull_part *part)
{
    if (part->read == NULL)
        part->read = coming_pull_finish(&part->ahead);
    const corf_lookup *request = part->request;
    read_op *read = part->read;
    ASSERT_UNLOCKED(request->table->core);
    size_t stride = lookup_row_stride(request, read->op.width);
    if (lookup_has_bags(request)) {
        bag_read_deliver(read, &request->bags, request->values, stride);
        return;
    }
    if (read->is_ahead && read->op.table->spec.dense)
        read_deliver_blocks(read, request->values);
    if (read->dense_out != NULL || read->op.width == 0 || request->count == 0)
        return;
    rows_gather_strided(request->values, stride, operation_values(&read->op), part->plan->places,
                        request->count, read->op.width);
    for (size_t i = 0; request->found != NULL && i < request->count; i++)
        request->found[i] = ((const uint8_t *)read->found.data)[part->plan->places[i]] != 0;
}

/* It is called with the lock, and releases that before it copies the values out. `rows` may be
 * NULL. */
static corf_status pull_and_leave(training *work, Wire__Read__Kind kind,
                                  const corf_lookup *requests, size_t count, uint64_t *rows)
{
    buffer *memory = buffer_take(work->core->out.pool, count * sizeof(pull_part));
    if (memory == NULL)
        return core_leave(work->core, fail_no_memory());
    pull_part *parts = (pull_part *)memory->data;
    for (size_t i = 0; i < count; i++)
        parts[i] = (pull_part){.request = &requests[i]};

    router *routes = work->tables->router;
    pull_call pull = {.waiting = wait_for(work->core, "a pull"),
                      .mode = work->mode,
                      .router = routes,
                      .kind = kind,
                      .items = parts,
                      .count = count,
                      .may_look_ahead =
                          work->mode->looks_ahead && kind == WIRE__READ__KIND__VALUES};
    corf_status status = read_all(&pull);
    for (size_t i = 0; status != CORF_OK && i < count; i++)
        cancel_reads(routes, &parts[i]);
    core_leave(work->core, status);
    for (size_t i = 0; i < count; i++) {
        if (status == CORF_OK) {
            deliver(&parts[i]);
            if (rows != NULL)
                *rows = parts[i].read->rows;
            read_free(parts[i].read);
        }
        plan_drop(parts[i].plan);
    }
    buffer_drop(memory);
    return status;
}

corf_status pull_tables(training *work, const corf_lookup *lookups, size_t count)
{
    TRY(core_enter(work->core));
    return pull_and_leave(work, WIRE__READ__KIND__VALUES, lookups, count, NULL);
}

corf_status pull_requests(training *work, const corf_pull_request *requests, const corf_bags *bags,
                          size_t count)
{
    TRY(core_check_process(work->core));
    buffer *memory = buffer_take(work->core->out.pool, count * sizeof(corf_lookup));
    if (memory == NULL)
        return fail_no_memory();
    corf_lookup *lookups = (corf_lookup *)memory->data;
    for (size_t i = 0; i < count; i++) {
        lookups[i] = (corf_lookup){.table = requests[i].table,
                                   .keys = requests[i].keys,
                                   .count = requests[i].count,
                                   .values = requests[i].values,
                                   .found = requests[i].found};
        if (bags != NULL && bags[i].offsets != NULL)
            lookups[i].bags = bags[i];
    }
    corf_status status = pull_tables(work, lookups, count);
    buffer_drop(memory);
    return status;
}

static corf_status pull_table(corf_lookup request, bool is_dense, const char *function,
                              Wire__Read__Kind kind)
{
    TRY(named_table_enter(request.table, is_dense, function));
    if (kind == WIRE__READ__KIND__CLICKS && table_check_clicks(request.table->table) != CORF_OK)
        return core_leave(request.table->core, CORF_INVALID);
    return pull_and_leave(request.table->training, kind, &request, 1, NULL);
}

corf_status corf_pull_sparse(corf_table *table, const uint64_t *keys, size_t count, float *values)
{
    corf_lookup request = {.table = table, .keys = keys, .count = count, .values = values};
    return pull_table(request, false, __func__, WIRE__READ__KIND__VALUES);
}

corf_status corf_pull_dense(corf_table *table, float *values, size_t count)
{
    corf_lookup request = {.table = table, .count = count, .values = values};
    return pull_table(request, true, __func__, WIRE__READ__KIND__VALUES);
}

corf_status corf_pull_clicks(corf_table *table, const uint64_t *keys, size_t count, float *counts)
{
    corf_lookup request = {.table = table, .keys = keys, .count = count, .values = counts};
    return pull_table(request, false, __func__, WIRE__READ__KIND__CLICKS);
}

corf_status corf_table_size(corf_table *table, uint64_t *size)
{
    REQUIRE(table);
    REQUIRE(size);
    TRY(core_enter(table->core));
    if (handle_spec(table)->dense) {
        waiter waiting = wait_for(table->core, "a table's size");
        *size = handle_spec(table)->values;
        return core_leave(table->core, named_table_follow(table, &waiting));
    }
    corf_lookup request = {.table = table};
    return pull_and_leave(table->training, WIRE__READ__KIND__SIZE, &request, 1, size);
}
