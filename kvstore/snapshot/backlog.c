#include "kvstore/backlog.h"

#include <stdlib.h>

#include "kvstore/budget.h"
#include "kvstore/spill.h"
#include "kvstore/tier.h"

enum { FIRST_CAPACITY = 256, MIN_PIECE = 4 << 10, FULL_PIECE = 256 << 10 };

/* With a tier, every partition's unfinished piece must fit in a small part of the budget. */
static size_t full_size(const store *store, bool urgent)
{
    if (!store->spill)
        return FULL_PIECE;
    size_t size = store->config.budget / 32 / (urgent ? 1 : store->config.partitions);
    return MIN(MAX(size, (size_t)MIN_PIECE), (size_t)FULL_PIECE);
}

static tier_entry entry_of(const store *store, const block *block)
{
    return (tier_entry){store->spill->block_space, (uint32_t)block->size, block->number,
                        block->piece};
}

static void free_piece(block *block, store *store)
{
    store->backlog_bytes -= block->piece ? block->capacity : 0;
    account_free(&store->account, block->piece, block->capacity);
    block->piece = NULL;
}

static corf_status send_to_tier(block *block, store *store)
{
    block->number = ++store->spill->block_count;
    tier_entry entry = entry_of(store, block);
    TRY(store->config.tier->write(store->config.tier, &entry, 1));
    free_piece(block, store);
    return CORF_OK;
}

static corf_status set_capacity(block *block, store *store, size_t capacity)
{
    piece_header *piece = realloc(block->piece, capacity);
    if (!piece)
        return fail_no_memory();
    size_t added = capacity - (block->piece ? block->capacity : 0);
    account_add(&store->account, added);
    store->backlog_bytes += added;
    block->piece = piece;
    block->capacity = capacity;
    return CORF_OK;
}

static corf_status add_block(backlog *backlog, store *store, uint32_t partition, piece_kind kind)
{
    block *added = account_allocate(&store->account, sizeof *added);
    if (!added)
        return fail_no_memory();
    *(backlog->last ? &backlog->last->next : &backlog->first) = added;
    backlog->last = added;
    TRY(set_capacity(added, store, FIRST_CAPACITY));
    *added->piece =
        (piece_header){PIECE_VERSION, (uint16_t)kind, partition, store->config.partitions, 0};
    added->size = sizeof(piece_header);
    return CORF_OK;
}

corf_status backlog_append(backlog *backlog, store_table *table, uint32_t partition,
                           piece_kind kind, record_claim claim, void **record)
{
    bool urgent = claim == CLAIM_URGENT;
    store *store = table->store;
    size_t bytes = record_bytes(table, kind);
    size_t full = full_size(store, urgent);
    block *last = backlog->last;
    bool is_full = last && last->size + bytes > full;
    if (is_full && store->spill && !urgent)
        TRY(send_to_tier(last, store));
    if (!last || is_full || last->piece->kind != kind)
        TRY(add_block(backlog, store, partition, kind));
    last = backlog->last;
    if (last->size + bytes > last->capacity) {
        size_t ample = MIN(last->capacity * (urgent ? 8 : 2), full);
        size_t capacity = MAX(ample, last->size + bytes);
        if (claim == CLAIM_WITHIN_BUDGET && !store->spill &&
            !budget_allows(store, capacity - last->capacity))
            return budget_exceeded(store);
        TRY(set_capacity(last, store, capacity));
    }
    *record = (char *)last->piece + last->size;
    last->size += bytes;
    last->piece->count += bytes > 0;
    return CORF_OK;
}

static block *unlink_first(backlog *backlog)
{
    block *first = backlog->first;
    backlog->first = first->next;
    if (!backlog->first)
        backlog->last = NULL;
    return first;
}

corf_status backlog_take(backlog *backlog, store *store, block **taken)
{
    block *first = backlog->first;
    if (!first->piece) {
        TRY(set_capacity(first, store, first->size));
        tier_entry entry = entry_of(store, first);
        TRY(store->config.tier->read(store->config.tier, &entry, 1));
        if (!entry.value)
            return fail(CORF_CORRUPT, "the disk tier has lost rows that were set aside");
    }
    *taken = unlink_first(backlog);
    return CORF_OK;
}

void block_free(block *block, store *store)
{
    if (!block)
        return;
    free_piece(block, store);
    if (block->number != 0) {
        tier_entry deletion = entry_of(store, block);
        (void)store->config.tier->write(store->config.tier, &deletion, 1); /* or it wastes disk */
    }
    account_free(&store->account, block, sizeof *block);
}

void backlog_clear(backlog *backlog, store *store)
{
    while (backlog->first)
        block_free(unlink_first(backlog), store);
}
