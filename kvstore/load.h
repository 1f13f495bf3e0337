/* Loading a snapshot's chunks into a store, perhaps of another number of partitions. Every chunk is
 * about a range of hashes, whichever partitions hold that range now.
 *
 * To load partitions that are new or purged, give their tables the chunks of a full snapshot and
 * then those of each delta. Then call snapshot_load_end() before any other use of those partitions
 * but store_purge(). The rest of the store may be used throughout. Chunks from one store keep their
 * order; those from the different stores of one checkpoint may mix.
 *
 * On the same number of partitions, the job goes on with the same bits. On another, all rows and
 * frequencies are kept, except what the new shares of max_rows or a later clock evict. */
#pragma once

#include "kvstore/types.h"

/* `owned` is a mask of the partitions to load. A malformed chunk is CORF_CORRUPT and changes
 * nothing. `bytes` need not be aligned. */
corf_status snapshot_load(store_table *table, const void *bytes, size_t size, const bool *owned);
corf_status snapshot_load_end(store *store, const bool *partitions);
