/* Eviction takes the rows of an open partition that were written longest ago, in a table that
 * evicts. With a tier, finding those may need the disk. That is done beforehand, while a write may
 * still fail. */
#pragma once

#include "kvstore/parts.h"

/* Call this after change_begin() for a write. With a tier, it brings the keys' partitions to
 * `step`, and makes sure that evict_by_count() has enough rows at hand. */
corf_status evict_prepare(store_table *table, const uint64_t *keys, size_t count, uint64_t step);

/* Moves the partition's clock on to `step`, and evicts what is then older than evict_after (a time
 * to live, counted in steps). It can fail only with a tier, and not after evict_prepare(). */
corf_status evict_by_age(store_table *table, table_partition *partition, uint64_t step);

/* Evicts what exceeds the partition's share of max_rows, after one key of a write. */
void evict_by_count(store_table *table, table_partition *partition);

/* Puts a partition in order after a load, and evicts by both rules. */
corf_status evict_after_load(store_table *table, table_partition *partition);
