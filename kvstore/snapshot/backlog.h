/* The pieces of one partition that a snapshot has made and not yet handed out, in order. */
#ifndef CORF_KVSTORE_BACKLOG_H
#define CORF_KVSTORE_BACKLOG_H

#include "kvstore/piece.h"

typedef struct block {
    struct block *next;
    piece_header *piece; /* with its records; NULL while that is in the tier */
    size_t size, capacity;
    uint64_t number; /* in the tier */
} block;

/* Starts as all zeros. */
typedef struct backlog {
    block *first, *last; /* only the last may still grow */
    bool begun;          /* what comes before the partition's rows has been added */
    bool whole;          /* a delta gives all its rows, not just the changed ones */
} backlog;

typedef enum record_claim {
    CLAIM_WITHIN_BUDGET,
    CLAIM_PAST_BUDGET, /* without a tier, the budget does not refuse it */
    CLAIM_URGENT,      /* it is about to be read: it stays in memory, whatever the budget */
} record_claim;

/* Gives the place for one more record of the partition. */
corf_status backlog_append(backlog *backlog, store_table *table, uint32_t partition,
                           piece_kind kind, record_claim claim, void **record);

/* Takes out the first block, with its piece in memory. */
corf_status backlog_take(backlog *backlog, store *store, block **taken);

/* Takes NULL. */
void block_free(block *block, store *store);
void backlog_clear(backlog *backlog, store *store);

#endif
