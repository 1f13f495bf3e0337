/* Each partition of a table that evicts lists its rows from the least recently written to the
 * most. Rows leave from the old end, by age or past the partition's share of max_rows.
 * A partition that is passed here has been opened, and table_tidy() follows. */
#ifndef CORF_KVSTORE_EVICTION_H
#define CORF_KVSTORE_EVICTION_H

#include "kvstore/table.h"

typedef struct node {
    uint64_t key;
    uint64_t step;     /* its partition's clock at the last write */
    uint64_t sequence; /* from 1, in the order of its partition's writes; 0: a free node */
    uint32_t older, newer;
} node;

static inline node *node_at(const store_table *table, uint32_t number)
{
    return (node *)table->nodes.bytes + number;
}

/* Makes sure that `more` rows can be linked. */
corf_status eviction_reserve(store_table *table, size_t more);

/* Adds a new row at the recent end. */
void eviction_link(store_table *table, partition *partition, row_header *header);
void eviction_unlink(store_table *table, partition *partition, uint32_t number);

/* Gives back up to `most` free nodes, as far as those at the end can be moved. */
void eviction_trim(store_table *table, size_t most);

/* Moves a stored row to the recent end. */
void eviction_touch(store_table *table, partition *partition, row_header *header);

/* Moves the partition's clock on to `step`, and evicts what that makes too old. */
void eviction_advance(store_table *table, partition *partition, uint64_t step);

/* Evicts down to the partition's share of max_rows. */
void eviction_enforce_share(store_table *table, partition *partition);

uint64_t eviction_share(const store_table *table, uint32_t partition);

/* Whether a row from the tier is one that was evicted while it was there. */
bool eviction_has_dropped(const store_table *table, row_header *spilled);

/* For loading: gives a row or a ghost its place, and later puts the list in the order of those. */
void eviction_place(store_table *table, partition *partition, row_header *header, uint64_t step,
                    uint64_t sequence);
corf_status eviction_restore_order(store_table *table, partition *partition);

#endif
