#include "kvstore/snapshot/backlog.h"

#include "kvstore/tier/page.h"

enum { FIRST_CAPACITY = 256, SMALLEST_FULL = 4 << 10, LARGEST_FULL = 256 << 10, BUDGET_SHARE = 32 };

/* With a tier, every partition's unfinished chunk must fit in a small part of the budget. */
static size_t full_size(const backlog_pool *pool, bool is_urgent)
{
    if (!pool->tier)
        return LARGEST_FULL;
    size_t size = pool->budget->limit / BUDGET_SHARE / (is_urgent ? 1 : pool->partitions);
    return MIN(MAX(size, (size_t)SMALLEST_FULL), (size_t)LARGEST_FULL);
}

/* In the tier, a chunk is a run of one page. */
static size_t page_size(const queued_chunk *chunk)
{
    return chunk->size + sizeof(uint64_t);
}

static size_t fill_page(const void *context, size_t place, uint64_t number, void *page)
{
    const queued_chunk *chunk = context;
    (void)place;
    memcpy(page, chunk->bytes, chunk->size);
    page_seal(number, page, page_size(chunk));
    return page_size(chunk);
}

static corf_status take_page(void *context, size_t place, const void *page, size_t size)
{
    queued_chunk *chunk = context;
    (void)place;
    TRY(page_check(chunk->page, page, size, page_size(chunk)));
    memcpy(chunk->bytes, page, chunk->size);
    return CORF_OK;
}

static void free_bytes(queued_chunk *chunk, backlog_pool *pool)
{
    account_free(&pool->budget->backlogs, chunk->bytes, chunk->capacity);
    chunk->bytes = NULL;
    chunk->capacity = 0;
}

static corf_status send_to_tier(queued_chunk *chunk, backlog_pool *pool)
{
    ASSERT(chunk->bytes && chunk->page == 0);
    uint64_t page;
    TRY(pool->tier->append(pool->tier, &(page_source){1, page_size(chunk), fill_page, chunk},
                           &page));
    chunk->page = page;
    free_bytes(chunk, pool);
    return CORF_OK;
}

static corf_status grow(queued_chunk *chunk, backlog_pool *pool, size_t capacity)
{
    ASSERT(capacity > chunk->capacity);
    chunk_header *bytes = realloc(chunk->bytes, capacity);
    if (!bytes)
        return fail_no_memory();
    account_add(&pool->budget->backlogs, capacity - chunk->capacity);
    chunk->bytes = bytes;
    chunk->capacity = capacity;
    return CORF_OK;
}

static corf_status add_chunk(backlog *backlog, backlog_pool *pool, uint32_t partition,
                             chunk_kind kind)
{
    queued_chunk *chunk = account_allocate(&pool->budget->total, sizeof *chunk);
    if (!chunk)
        return fail_no_memory();
    *(backlog->last ? &backlog->last->next : &backlog->first) = chunk;
    backlog->last = chunk;
    TRY(grow(chunk, pool, FIRST_CAPACITY));
    *chunk->bytes = (chunk_header){CHUNK_VERSION, (uint16_t)kind, partition, pool->partitions, 0};
    chunk->size = sizeof(chunk_header);
    return CORF_OK;
}

corf_status backlog_append(backlog *backlog, backlog_pool *pool, uint32_t partition,
                           chunk_kind kind, size_t bytes, backlog_claim claim, void **record)
{
    bool is_urgent = claim == CLAIM_URGENT;
    size_t full = full_size(pool, is_urgent);
    queued_chunk *last = backlog->last;
    bool is_full = last && last->size + bytes > full;
    if (is_full && pool->tier && !is_urgent)
        TRY(send_to_tier(last, pool));
    if (!last || is_full || last->bytes->kind != kind)
        TRY(add_chunk(backlog, pool, partition, kind));
    last = backlog->last;
    if (last->size + bytes > last->capacity) {
        size_t ample = MIN(last->capacity * (is_urgent ? 8 : 2), full);
        size_t capacity = MAX(ample, last->size + bytes);
        if (claim == CLAIM_WITHIN_BUDGET && !pool->tier)
            TRY(budget_check(pool->budget, capacity - last->capacity, false));
        TRY(grow(last, pool, capacity));
    }
    *record = (char *)last->bytes + last->size;
    last->size += bytes;
    last->bytes->count += bytes > 0;
    return CORF_OK;
}

static queued_chunk *unlink_first(backlog *backlog)
{
    queued_chunk *first = backlog->first;
    backlog->first = first->next;
    if (!backlog->first)
        backlog->last = NULL;
    return first;
}

corf_status backlog_take(backlog *backlog, backlog_pool *pool, queued_chunk **chunk)
{
    queued_chunk *first = backlog->first;
    if (!first->bytes) {
        ASSERT(first->page != 0 && first != backlog->last);
        TRY(grow(first, pool, first->size));
        TRY(pool->tier->read(pool->tier,
                             &(page_sink){&first->page, 1, page_size(first), take_page, first}));
    }
    *chunk = unlink_first(backlog);
    return CORF_OK;
}

void queued_chunk_free(queued_chunk *chunk, backlog_pool *pool)
{
    if (!chunk)
        return;
    free_bytes(chunk, pool);
    if (chunk->page != 0)
        pool->tier->erase(pool->tier, chunk->page);
    account_free(&pool->budget->total, chunk, sizeof *chunk);
}

void backlog_clear(backlog *backlog, backlog_pool *pool)
{
    while (backlog->first)
        queued_chunk_free(unlink_first(backlog), pool);
}
