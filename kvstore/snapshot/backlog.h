/* The chunks of one partition that a snapshot has made and not yet handed out, as a queue. They
 * count against the budget. With a tier, full ones wait there. */
#pragma once

#include "kvstore/memory/budget.h"
#include "kvstore/snapshot/chunk.h"
#include "kvstore/tier/tier.h"

/* What all backlogs of a store share. */
typedef struct backlog_pool {
    budget *budget;
    uint32_t partitions;
    tier *tier; /* or NULL */
} backlog_pool;

typedef struct queued_chunk {
    struct queued_chunk *next;
    chunk_header *bytes; /* NULL while they are in the tier */
    size_t size, capacity;
    uint64_t page; /* its number in the tier, or 0 */
} queued_chunk;

/* Starts as all zeros. */
typedef struct backlog {
    queued_chunk *first, *last; /* only the last may still grow */
} backlog;

typedef enum backlog_claim {
    CLAIM_WITHIN_BUDGET,
    CLAIM_PAST_BUDGET, /* even without a tier, the budget does not refuse the record */
    CLAIM_URGENT,      /* it is about to be read, so it stays in memory whatever the budget */
} backlog_claim;

/* Makes the place for one more record, of `bytes`. After a failure, only clear the backlog. */
corf_status backlog_append(backlog *backlog, backlog_pool *pool, uint32_t partition,
                           chunk_kind kind, size_t bytes, backlog_claim claim, void **record);

/* Takes out the first chunk, with its bytes in memory. The caller frees it. */
corf_status backlog_take(backlog *backlog, backlog_pool *pool, queued_chunk **chunk);

/* Takes NULL. */
void queued_chunk_free(queued_chunk *chunk, backlog_pool *pool);

void backlog_clear(backlog *backlog, backlog_pool *pool);
