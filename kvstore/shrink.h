/* Going through a range of a table's rows to remove some or all, as a write would. Spilled rows
 * come back to memory for that. */
#pragma once

#include "kvstore/memory/hashing.h"
#include "kvstore/types.h"

/* Does what corf_shrink() does, for one partition. */
corf_status store_shrink(store_table *table, uint32_t partition, float decay, float min_score);

/* Removes the rows whose keys' hashes are in the range. */
corf_status store_remove_range(store_table *table, hash_range range);
