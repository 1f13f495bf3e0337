#include "communicator/tables/row_cache.h"

/* Past this age, a pull would rather have present values than save the round trip. */
static const nanoseconds oldest_prefetch = SECOND;

bool row_cache_is_fresh(const row_cache *cache, const read_op *read)
{
    ASSERT(read->op.is_dispatched);
    return read->flush_count == cache->router->flush_count &&
           read->op.write_index >= cache->stale_before;
}

void row_cache_require(row_cache *cache, uint64_t write_index)
{
    ASSERT(write_index <= cache->router->write_count);
    cache->stale_before = MAX(cache->stale_before, write_index);
}

void row_cache_prefetch(row_cache *cache, read_op *read)
{
    size_t gap = 0;
    while (gap < PREFETCHES - 1 && cache->prefetches[gap] != NULL)
        gap++;
    router_cancel(cache->router, cache->prefetches[gap]);
    memmove(cache->prefetches + 1, cache->prefetches, gap * sizeof(read_op *));
    cache->prefetches[0] = read;
    router_send_read(cache->router, read);
}

read_op *row_cache_take_prefetch(row_cache *cache, const plan *keys)
{
    const comm_core *core = cache->router->core;
    ASSERT_RULE(4, !core->session.view.sync); /* A prefetch names an earlier step than its pull. */
    for (size_t i = PREFETCHES; i-- > 0;) {
        read_op *read = cache->prefetches[i];
        if (read == NULL || read->op.plan != keys)
            continue;
        cache->prefetches[i] = NULL;
        if (read->kind == WIRE__READ__KIND__VALUES && read->op.type == read->op.table->wire_type &&
            row_cache_is_fresh(cache, read) &&
            core_now(core) - read->op.dispatched_at < oldest_prefetch)
            return read;
        router_cancel(cache->router, read);
    }
    return NULL;
}

read_op *row_cache_take_oldest(row_cache *cache)
{
    read_op *read = NULL;
    for (size_t i = PREFETCHES; read == NULL && i-- > 0;) {
        read = cache->prefetches[i];
        cache->prefetches[i] = NULL;
    }
    return read;
}

corf_status row_cache_open_local(row_cache *cache, remote_table *table)
{
    return cache->local != NULL ? CORF_OK : local_rows_new(table, &cache->local);
}

void row_cache_begin_refresh(row_cache *cache, read_op *read)
{
    ASSERT(cache->refresh == NULL);
    cache->refresh = read;
    router_send_read(cache->router, read);
}

corf_status row_cache_finish_refresh(row_cache *cache, waiter *waiting, bool waits)
{
    /* Another thread may take the read in, or a rollback cancel it, during any wait. */
    while (waits && cache->refresh != NULL && cache->refresh->op.unanswered > 0)
        TRY(router_wait(cache->router, waiting));
    read_op *read = cache->refresh;
    if (read == NULL || read->op.unanswered > 0)
        return CORF_OK;
    cache->refresh = NULL;
    corf_status status = read_result(read);
    if (status == CORF_OK)
        status = local_rows_take(cache->local, read, true);
    read_free(read);
    return status == CORF_NOT_FOUND ? CORF_OK : status; /* A dropped table has nothing new. */
}

static void cancel_reads(row_cache *cache)
{
    for (read_op *read; (read = row_cache_take_oldest(cache)) != NULL;)
        router_cancel(cache->router, read);
    router_cancel(cache->router, cache->refresh);
    cache->refresh = NULL;
}

void row_cache_reset(row_cache *cache)
{
    cancel_reads(cache);
    if (cache->local != NULL)
        local_rows_reset(cache->local);
}

void row_cache_free(row_cache *cache)
{
    cancel_reads(cache);
    local_rows_free(cache->local);
    mirror_free(&cache->mirror);
}
