/* Taking a whole partition out of a store, as when it has moved to another. Spilled rows are
 * deleted where they are. Open snapshots stay true, and a later delta says that the partition was
 * cleared. */
#pragma once

#include "kvstore/types.h"

/* Removes all that the store has of a partition, in every table, about a millisecond's work at a
 * time. CORF_OK asks for another call, and a failure may be followed by one too. After CORF_DONE
 * the partition is as if it had never been used. Do not write to it in between. */
corf_status store_purge(store *store, uint32_t partition);

/* Does the same for one table, and in one call. */
corf_status store_clear(store_table *table, uint32_t partition);
