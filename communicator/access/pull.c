/* The calls that read. */
#include "common/rows.h"
#include "communicator/mirror.h"
#include "communicator/mode.h"
#include "communicator/pooling.h"

/* A reader outside the steps tries this often for one step's values before it holds commits up. */
enum { HOPEFUL_TRIES = 3, ON_THE_STACK = 32 };

typedef struct part {
    const corf_pull_request *request;
    const corf_bags *bags; /* or NULL */
    table *table;
    plan *plan;
    operation *read;
} part;

typedef struct pull {
    waiter waiting;
    Wire__Read__Kind kind;
    part *parts;
    size_t count;
} pull;

static corf_status plan_part(pull *whole, part *one)
{
    corf_comm *comm = whole->waiting.comm;
    const corf_pull_request *request = one->request;
    if (request->table == NULL || request->table->comm != comm)
        return fail(CORF_INVALID, "a table to pull is NULL, or another communicator's");
    TRY(table_follow(&whole->waiting, request->table));
    table *of = one->table = request->table->table;
    plan_drop(one->plan);
    one->plan = NULL;
    if (whole->kind == WIRE__READ__KIND__SIZE)
        return CORF_OK;
    if (one->bags != NULL)
        TRY(pooling_check(request, one->bags));
    if (request->values == NULL && request->count > 0)
        return fail(CORF_INVALID, "table '%s': the array to pull into is NULL", of->spec.name);
    if (of->spec.dense && (request->keys != NULL || request->found != NULL))
        return fail(CORF_INVALID, "table '%s' is dense, so it has no keys", of->spec.name);
    return table_plan(comm, of, request->keys, request->count, &one->plan);
}

static corf_status begin_read(pull *whole, part *one)
{
    corf_comm *comm = whole->waiting.comm;
    table *of = one->table;
    bool values = whole->kind == WIRE__READ__KIND__VALUES;
    bool local = values && comm->mode->pull != NULL;
    links_cancel(comm, one->read);
    one->read = NULL;
    if (values && !local && one->request->found == NULL && !comm->talk.view.sync)
        one->read = read_take_ahead(comm, of, one->plan);
    if (one->read != NULL)
        return CORF_OK;

    TRY(operation_new_read(comm, of, one->plan, whole->kind, &one->read));
    one->read->wants_found = one->request->found != NULL;
    one->read->dense_out = of->spec.dense ? one->request->values : NULL;
    if (local)
        return CORF_OK;
    if (comm->mode->before_pull != NULL)
        comm->mode->before_pull(comm, of);
    if (of->spec.dense)
        TRY(mirror_prepare_read(&whole->waiting, one->read));
    if (one->bags != NULL)
        pooling_prepare(comm, one->read, one->bags);
    links_dispatch(comm, one->read);
    return CORF_OK;
}

/* A local copy first asks for what all tables lack, so that this is one round trip too. */
static corf_status ask_for_missing(pull *whole)
{
    corf_comm *comm = whole->waiting.comm;
    for (part *one = whole->parts; one < whole->parts + whole->count; one++)
        if (!one->read->dispatched && one->read->table->ahead[0] == NULL)
            TRY(comm->mode->prefetch(comm, one->read->table, one->plan));
    return CORF_OK;
}

static corf_status read_once(pull *whole, bool *one_step)
{
    corf_comm *comm = whole->waiting.comm;
    for (part *one = whole->parts; one < whole->parts + whole->count; one++)
        TRY(begin_read(whole, one));
    if (whole->count > 1)
        TRY(ask_for_missing(whole));
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (part *one = whole->parts; one < whole->parts + whole->count; one++) {
        TRY(one->read->dispatched ? read_await(&whole->waiting, one->read)
                                  : comm->mode->pull(&whole->waiting, one->read));
        least = MIN(least, one->read->least_step);
        most = MAX(most, one->read->most_step);
    }
    *one_step = least >= most;
    return CORF_OK;
}

static corf_status hold_commits(pull *whole, bool hold)
{
    const call *answer;
    return comm_call(&whole->waiting, &REQUEST(HOLD, hold, hold), (slice){0}, &answer);
}

static corf_status read_one_step(pull *whole)
{
    corf_comm *comm = whole->waiting.comm;
    if (comm->talk.view.sync && comm->options.role == CORF_CLIENT)
        TRY(comm_refresh(&whole->waiting));
    bool one_step = false;
    for (int tries = 0; tries < HOPEFUL_TRIES && !one_step; tries++)
        TRY(read_once(whole, &one_step));
    if (one_step)
        return CORF_OK;

    corf_status status = CORF_OK;
    while (status == CORF_OK && !one_step) {
        status = hold_commits(whole, true);
        if (status == CORF_OK)
            status = read_once(whole, &one_step);
    }
    return status == CORF_OK ? hold_commits(whole, false) : status; /* or the hold runs out */
}

static void deliver(const part *one)
{
    const corf_pull_request *request = one->request;
    const operation *read = one->read;
    if (one->bags != NULL) {
        pooling_deliver(read, one->bags, request->values);
        return;
    }
    if (read->dense_out != NULL || read->width == 0 || request->count == 0)
        return;
    rows_gather(request->values, operation_values(read), one->plan->places, request->count,
                read->width);
    for (size_t i = 0; request->found != NULL && i < request->count; i++)
        request->found[i] = ((const uint8_t *)read->found.data)[one->plan->places[i]] != 0;
}

static void note_clocks(operation *read)
{
    if (!read->dispatched || read->read != WIRE__READ__KIND__VALUES)
        return;
    EACH_SHIPMENT (one, read)
        read->table->seen[one->link] = one->clock;
}

static corf_status read_tables(pull *whole)
{
    part *end = whole->parts + whole->count;
    whole->waiting.rollbacks = whole->waiting.comm->rollbacks;
    for (part *one = whole->parts; one < end; one++)
        TRY(plan_part(whole, one));
    for (part *one = whole->parts; one < end; one++)
        TRY(table_await_values(&whole->waiting, one->table));
    return read_one_step(whole);
}

/* A shard may hear that a table was dropped before this member does. CORF_OK if another table has
 * the name now, and the pull can be made again. */
static corf_status follow_dropped(pull *whole)
{
    failure refusal = {0};
    failure_keep(&refusal, CORF_NOT_FOUND);
    bool moved = wait_was_rolled_back(&whole->waiting);
    for (part *one = whole->parts; one < whole->parts + whole->count && one->table != NULL; one++) {
        one->table->named_at = 0;
        TRY(table_follow(&whole->waiting, one->request->table));
        moved |= one->request->table->table != one->table;
    }
    return moved ? CORF_OK : failure_raise(&refusal);
}

/* After a rollback some of the values may be from before it, and some tables may be empty. */
static corf_status read_all(pull *whole)
{
    corf_status status;
    do {
        status = read_tables(whole);
        TRY(status == CORF_NOT_FOUND ? follow_dropped(whole) : status);
    } while (status != CORF_OK || wait_was_rolled_back(&whole->waiting));
    for (part *one = whole->parts; one < whole->parts + whole->count; one++)
        note_clocks(one->read);
    return CORF_OK;
}

/* Called with the lock, which it releases. `bags` and `rows` may be NULL. */
static corf_status pull_and_leave(corf_comm *comm, Wire__Read__Kind kind,
                                  const corf_pull_request *requests, const corf_bags *bags,
                                  size_t count, uint64_t *rows)
{
    part few[ON_THE_STACK];
    part *parts = count <= ON_THE_STACK ? few : calloc(count, sizeof *parts);
    if (parts == NULL)
        return comm_leave(comm, fail_no_memory());
    for (size_t i = 0; i < count; i++)
        parts[i] = (part){.request = &requests[i],
                          .bags = bags != NULL && bags[i].offsets != NULL ? &bags[i] : NULL};

    pull whole = {wait_for(comm, "a pull"), kind, parts, count};
    corf_status status = read_all(&whole);
    for (size_t i = 0; status != CORF_OK && i < count; i++)
        links_cancel(comm, parts[i].read);
    comm_leave(comm, status);
    for (size_t i = 0; i < count; i++) {
        if (status == CORF_OK) {
            deliver(&parts[i]);
            if (rows != NULL)
                *rows = parts[i].read->rows;
            operation_free(parts[i].read);
        }
        plan_drop(parts[i].plan);
    }
    if (parts != few)
        free(parts);
    return status;
}

corf_status corf_pull(corf_comm *comm, const corf_pull_request *requests, size_t count)
{
    REQUIRE(comm);
    if (count > 0)
        REQUIRE(requests);
    TRY(comm_enter(comm));
    return pull_and_leave(comm, WIRE__READ__KIND__VALUES, requests, NULL, count, NULL);
}

corf_status corf_pull_bags(corf_comm *comm, const corf_pull_request *requests,
                           const corf_bags *bags, size_t count)
{
    REQUIRE(comm);
    if (count > 0) {
        REQUIRE(requests);
        REQUIRE(bags);
    }
    TRY(comm_enter(comm));
    return pull_and_leave(comm, WIRE__READ__KIND__VALUES, requests, bags, count, NULL);
}

corf_status corf_pull_sparse(corf_table *table, const uint64_t *keys, size_t count, float *values)
{
    TRY(table_enter(table, false, __func__));
    corf_pull_request request = {table, keys, count, values, NULL};
    return pull_and_leave(table->comm, WIRE__READ__KIND__VALUES, &request, NULL, 1, NULL);
}

corf_status corf_pull_dense(corf_table *table, float *values, size_t count)
{
    TRY(table_enter(table, true, __func__));
    corf_pull_request request = {table, NULL, count, values, NULL};
    return pull_and_leave(table->comm, WIRE__READ__KIND__VALUES, &request, NULL, 1, NULL);
}

corf_status corf_pull_clicks(corf_table *table, const uint64_t *keys, size_t count, float *counts)
{
    TRY(table_enter(table, false, __func__));
    if (table_check_clicks(table->table) != CORF_OK)
        return comm_leave(table->comm, CORF_INVALID);
    corf_pull_request request = {table, keys, count, counts, NULL};
    return pull_and_leave(table->comm, WIRE__READ__KIND__CLICKS, &request, NULL, 1, NULL);
}

corf_status corf_table_size(corf_table *table, uint64_t *size)
{
    REQUIRE(table);
    REQUIRE(size);
    TRY(comm_enter(table->comm));
    if (table->table->spec.dense) {
        waiter waiting = wait_for(table->comm, "a table's size");
        *size = table->table->spec.values;
        return comm_leave(table->comm, table_follow(&waiting, table));
    }
    corf_pull_request request = {.table = table};
    return pull_and_leave(table->comm, WIRE__READ__KIND__SIZE, &request, NULL, 1, size);
}
