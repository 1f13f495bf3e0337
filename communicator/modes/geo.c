/* GEO, which is local SGD: pulls and pushes use the local rows. Every few steps there is an
 * exchange, in which each table's changes go to the servers, and their values become the new base.
 * Any wait lets other threads at the local rows, so places in them are found again after each. */
#include "communicator/modes/mode.h"

/* Waits for the table's last exchange, and begins the next. */
static corf_status begin_exchange(waiter *waiting, table *self)
{
    row_cache *cache = &self->cache;
    TRY(row_cache_finish_refresh(cache, waiting, true));
    if (cache->local->used.count > 0) {
        bool is_mean = self->remote.spec.options.reduce == CORF_REDUCE_MEAN;
        float divisor = is_mean ? (float)MAX(waiting->core->session.view.world_size, 1) : 1;
        write_op *changes;
        read_op *refresh;
        TRY(local_rows_exchange(cache->local, &cache->mirror, divisor, &changes, &refresh));
        write_queue_send(&self->set->writes, &self->queue, changes);
        row_cache_begin_refresh(cache, refresh);
    }
    /* Click counts have waited for the rows that the changes create. */
    write_queue_release(&self->set->writes, &self->queue, SIZE_MAX, SIZE_MAX);
    return CORF_OK;
}

static corf_status exchange_all(waiter *waiting, table_set *set)
{
    for (size_t i = 0; i < set->tables.count; i++)
        if (set->tables.items[i]->cache.local != NULL)
            TRY(begin_exchange(waiting, set->tables.items[i]));
    step_note_exchange(&set->core->step);
    return CORF_OK;
}

/* Rows are about to lose their values. A read from before their changes were sent must not bring
 * the old ones back. */
static corf_status prepare_to_forget(waiter *waiting, row_cache *cache)
{
    TRY(row_cache_finish_refresh(cache, waiting, true));
    row_cache_require(cache, cache->router->write_count);
    return CORF_OK;
}

static bool is_bounded(const table *self)
{
    return self->cache.local != NULL && !self->remote.spec.dense;
}

/* It must follow whatever may have added local rows. */
static void count_local_bytes(table *self)
{
    size_t bytes = is_bounded(self) ? local_rows_bytes(self->cache.local) : 0;
    self->set->local_bytes += bytes - self->local_bytes;
    self->local_bytes = bytes;
}

static corf_status locate(table *self, const plan *keys)
{
    corf_status status = local_rows_locate(self->cache.local, keys);
    count_local_bytes(self);
    return status;
}

static corf_status keep_within_bound(waiter *waiting, table_set *set)
{
    /* The count may be too high, since rows that have gone are still in it. */
    uint64_t bound = set->core->options.geo_bytes;
    if (set->local_bytes > bound)
        EACH (entry, &set->tables)
            count_local_bytes(*entry);
    if (set->local_bytes <= bound)
        return CORF_OK;
    TRY(exchange_all(waiting, set));
    for (size_t i = 0; i < set->tables.count; i++) {
        if (!is_bounded(set->tables.items[i]))
            continue;
        TRY(prepare_to_forget(waiting, &set->tables.items[i]->cache));
        TRY(local_rows_shrink(set->tables.items[i]->cache.local));
    }
    return CORF_OK;
}

/* Waits for a read of rows that have no values, takes them in, and frees it. */
static corf_status fetch(waiter *waiting, row_cache *cache, read_op *read)
{
    if (!read->op.is_dispatched)
        router_send_read(cache->router, read);
    corf_status status = router_await_read(cache->router, waiting, read);
    if (status == CORF_OK && row_cache_is_fresh(cache, read))
        status = local_rows_take(cache->local, read, false);
    router_cancel(cache->router, read);
    return status;
}

/* Locates the keys' rows, after fetching the values of those that have none. */
static corf_status fetch_missing(waiter *waiting, table *self, const plan *keys, bool *has_waited)
{
    row_cache *cache = &self->cache;
    TRY(row_cache_finish_refresh(cache, waiting, false));
    for (;;) {
        TRY(locate(self, keys));
        if (local_rows_have_values(cache->local))
            return CORF_OK;
        /* Any prefetch goes first, in the hope that it has the missing rows. */
        read_op *read = row_cache_take_oldest(cache);
        if (read == NULL)
            TRY(local_rows_read_missing(cache->local, &read));
        *has_waited = true;
        TRY(fetch(waiting, cache, read));
    }
}

static corf_status pull(waiter *waiting, table *self, read_op *read)
{
    TRY(read_allocate(read));
    TRY(row_cache_open_local(&self->cache, &self->remote));
    TRY(keep_within_bound(waiting, self->set));
    TRY(fetch_missing(waiting, self, read->op.plan, &(bool){false}));
    local_rows_pull(self->cache.local, read);
    return CORF_OK;
}

static corf_status push(waiter *waiting, table_set *set, write_group group)
{
    EACH (write, &group)
        TRY(row_cache_open_local(&table_of(&(*write)->op)->cache, (*write)->op.table));
    if (group.items[0]->header.kind == WIRE__WRITE__KIND__CLICKS)
        return table_set_hold(waiting, set, group);
    /* No table changes until all have their rows at once, or a call that was interrupted and made
     * again would push some twice. */
    TRY(keep_within_bound(waiting, set));
    bool has_waited;
    do {
        has_waited = false;
        EACH (write, &group)
            TRY(fetch_missing(waiting, table_of(&(*write)->op), (*write)->op.plan, &has_waited));
    } while (has_waited && group.count > 1);
    failure overflow = {0};
    EACH (write, &group) {
        table *target = table_of(&(*write)->op);
        if (group.count > 1) /* A table may come twice, and has room to locate one plan. */
            TRY(local_rows_locate(target->cache.local, (*write)->op.plan));
        failure_keep(&overflow, local_rows_push(target->cache.local, *write));
        operation_free(&write_group_take(write)->op);
    }
    return failure_raise(&overflow);
}

static corf_status prefetch(table *self, plan *keys)
{
    row_cache *cache = &self->cache;
    TRY(row_cache_open_local(cache, &self->remote));
    TRY(locate(self, keys));
    if (local_rows_have_values(cache->local))
        return CORF_OK;
    read_op *read;
    TRY(local_rows_read_missing(cache->local, &read));
    row_cache_prefetch(cache, read);
    return CORF_OK;
}

static corf_status before_assign(waiter *waiting, table *self)
{
    if (self->cache.local == NULL)
        return CORF_OK;
    TRY(begin_exchange(waiting, self));
    return row_cache_finish_refresh(&self->cache, waiting, true);
}

/* The local rows have their own optimizer state, which is reset where the servers' is. */
static void after_assign(table *self, const plan *keys, Wire__Write__Kind kind, bool succeeded)
{
    local_rows *local = self->cache.local;
    if (local == NULL)
        return;
    local_rows_forget(local);
    if (kind == WIRE__WRITE__KIND__ASSIGN || kind == WIRE__WRITE__KIND__ROWS ||
        kind == WIRE__WRITE__KIND__REMOVE)
        local_rows_reset_state(local, keys);
    if (kind == WIRE__WRITE__KIND__CLEAR && succeeded)
        local_rows_reset(local);
    count_local_bytes(self);
}

static corf_status end_step(waiter *waiting, table_set *set)
{
    bool is_due = (set->core->session.report.steps + 1) % set->core->options.geo_steps == 0;
    return is_due ? exchange_all(waiting, set) : CORF_OK;
}

static corf_status flush(waiter *waiting, table_set *set)
{
    TRY(exchange_all(waiting, set));
    for (size_t i = 0; i < set->tables.count; i++) {
        row_cache *cache = &set->tables.items[i]->cache;
        if (cache->local == NULL)
            continue;
        TRY(prepare_to_forget(waiting, cache));
        local_rows_forget(cache->local);
    }
    return CORF_OK;
}

const mode mode_geo = {
    .steps = STEPS_COUNTED,
    .push = push,
    .pull = pull,
    .prefetch = prefetch,
    .before_assign = before_assign,
    .after_assign = after_assign,
    .end_step = end_step,
    .flush = flush,
};
