/* GEO: pulls and pushes use a local copy, which is exchanged with the servers now and then.
 * Any wait lets other threads at the copy, so places in it are found again after each. */
#include "communicator/geo_exchange.h"
#include "communicator/mode.h"

static corf_status need_copy(corf_comm *comm, table *of)
{
    return of->copy != NULL ? CORF_OK : geo_copy_new(&of->spec, comm->out.pool, &of->copy);
}

/* By index, here and below: another thread may open a table during a wait. */
static corf_status exchange_all(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    for (size_t i = 0; i < comm->tables.count; i++)
        if (comm->tables.items[i]->copy != NULL)
            TRY(exchange_begin(waiting, comm->tables.items[i]));
    comm->exchanges++;
    return CORF_OK;
}

static corf_status keep_within_bound(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    size_t bytes = 0;
    EACH (of, &comm->tables)
        bytes += (*of)->copy != NULL && !(*of)->spec.dense ? geo_copy_bytes((*of)->copy) : 0;
    if (bytes <= comm->options.geo_bytes)
        return CORF_OK;
    TRY(exchange_all(waiting));
    for (size_t i = 0; i < comm->tables.count; i++) {
        table *of = comm->tables.items[i];
        if (of->copy == NULL || of->spec.dense)
            continue;
        TRY(exchange_absorb(waiting, of, true));
        of->copy->forgot_at = comm->orders;
        TRY(geo_copy_shrink(of->copy));
    }
    return CORF_OK;
}

/* Waits for a read of rows that the copy lacks, takes them in, and frees it. */
static corf_status learn(waiter *waiting, operation *read)
{
    corf_status status = read_await(waiting, read);
    bool fresh =
        read->flushes == waiting->comm->flushes && read->order >= read->table->copy->forgot_at;
    if (status == CORF_OK && fresh)
        status = exchange_take_rows(read->table->copy, read, geo_copy_learn);
    links_cancel(waiting->comm, read);
    return status;
}

static bool all_known(const geo_copy *copy, const buffer *places, size_t count)
{
    uint8_t common = ROW_KNOWN;
    for (size_t i = 0; i < count; i++)
        common &= copy->flags.items[((const uint32_t *)places->data)[i]];
    return common != 0;
}

static operation *take_oldest_prefetch(table *of)
{
    for (size_t i = PREFETCHES; i-- > 0;) {
        operation *read = of->ahead[i];
        of->ahead[i] = NULL;
        if (read != NULL)
            return read;
    }
    return NULL;
}

/* Locates the keys, after fetching the values of those that have none. */
static corf_status find_rows(waiter *waiting, table *of, const plan *keys, buffer **places)
{
    TRY(need_copy(waiting->comm, of));
    TRY(keep_within_bound(waiting));
    TRY(exchange_absorb(waiting, of, false));
    for (;;) {
        TRY(geo_copy_locate(of->copy, keys->keys, keys->distinct, places));
        if (all_known(of->copy, *places, keys->distinct))
            return CORF_OK;
        operation *read = take_oldest_prefetch(of);
        corf_status status = CORF_OK;
        if (read == NULL)
            status = exchange_new_read(waiting->comm, of, (uint32_t *)(*places)->data,
                                       keys->distinct, ROW_KNOWN, &read);
        buffer_drop(*places);
        TRY(status);
        if (!read->dispatched)
            links_dispatch(waiting->comm, read);
        TRY(learn(waiting, read));
    }
}

static corf_status pull(waiter *waiting, operation *read)
{
    size_t count = read->plan->distinct;
    buffer *located;
    TRY(operation_make_room(read, waiting->comm->out.pool));
    TRY(find_rows(waiting, read->table, read->plan, &located));
    geo_copy *copy = read->table->copy;
    const uint32_t *places = (const uint32_t *)located->data;
    for (size_t i = 0; i < count; i++) {
        operation_put_rows(read, i, geo_row(copy, places[i]), 1, CORF_FLOAT32);
        if (read->wants_found)
            ((uint8_t *)read->found.data)[i] = (copy->flags.items[places[i]] & ROW_STORED) != 0;
    }
    geo_copy_use(copy, places, count, 0);
    buffer_drop(located);
    return CORF_OK;
}

static corf_status push(waiter *waiting, operation *write)
{
    TRY(need_copy(waiting->comm, write->table));
    if (write->write.kind == WIRE__WRITE__KIND__CLICKS) {
        TRY(writes_make_room(waiting, write));
        writes_queue(waiting->comm, write);
        return CORF_OK;
    }
    buffer *located;
    TRY(find_rows(waiting, write->table, write->plan, &located));
    geo_copy *copy = write->table->copy;
    const uint32_t *places = (const uint32_t *)located->data;
    float *rows[256];
    corf_status status = CORF_OK;
    for (size_t done = 0; done < write->plan->distinct; done += COUNT_OF(rows)) {
        size_t count = MIN(write->plan->distinct - done, COUNT_OF(rows));
        for (size_t i = 0; i < count; i++)
            rows[i] = geo_row(copy, places[done + i]);
        size_t kept = rule_apply(copy->rule, rows, operation_values(write) + done * copy->dim,
                                 count, write->write.lr, 1, !write->is_large);
        if (kept < count)
            status = table_spec_overflow(&write->table->spec, write->plan->keys[done + kept]);
    }
    geo_copy_use(copy, places, write->plan->distinct, ROW_CHANGED | ROW_STORED);
    buffer_drop(located);
    TRY(status);
    operation_free(write);
    return CORF_OK;
}

static corf_status prefetch(corf_comm *comm, table *of, plan *keys)
{
    buffer *places;
    TRY(need_copy(comm, of));
    TRY(geo_copy_locate(of->copy, keys->keys, keys->distinct, &places));
    operation *read;
    corf_status status =
        exchange_new_read(comm, of, (uint32_t *)places->data, keys->distinct, ROW_KNOWN, &read);
    buffer_drop(places);
    TRY(status);
    if (read->plan->distinct > 0)
        read_ahead(comm, read);
    else
        operation_free(read);
    return CORF_OK;
}

static corf_status before_assign(waiter *waiting, table *of)
{
    if (of->copy == NULL)
        return CORF_OK;
    TRY(exchange_begin(waiting, of));
    return exchange_absorb(waiting, of, true);
}

static void after_assign(table *of, const plan *keys, bool resets)
{
    if (of->copy == NULL)
        return;
    geo_copy_forget(of->copy);
    buffer *places;
    if (!resets || geo_copy_locate(of->copy, keys->keys, keys->distinct, &places) != CORF_OK)
        return;
    for (size_t i = 0; i < keys->distinct; i++)
        rule_reset_state(of->copy->rule, geo_row(of->copy, ((uint32_t *)places->data)[i]));
    buffer_drop(places);
}

static corf_status end_step(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    return (comm->talk.steps + 1) % comm->options.geo_steps == 0 ? exchange_all(waiting) : CORF_OK;
}

static corf_status flush(waiter *waiting)
{
    corf_comm *comm = waiting->comm;
    TRY(exchange_all(waiting));
    for (size_t i = 0; i < comm->tables.count; i++) {
        table *of = comm->tables.items[i];
        if (of->copy == NULL)
            continue;
        TRY(exchange_absorb(waiting, of, true));
        of->copy->forgot_at = comm->orders;
        geo_copy_forget(of->copy);
    }
    return CORF_OK;
}

const mode mode_geo = {
    .push = push,
    .pull = pull,
    .prefetch = prefetch,
    .before_assign = before_assign,
    .after_assign = after_assign,
    .end_step = end_step,
    .flush = flush,
    .has_copy = true,
};
