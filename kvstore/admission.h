/* Whether a push to a key with no row makes one. It depends only on the partition's own writes. */
#ifndef CORF_KVSTORE_ADMISSION_H
#define CORF_KVSTORE_ADMISSION_H

#include "kvstore/table.h"

/* Makes room to count the keys, whose partitions are open. */
corf_status admission_reserve(store_table *table, const uint64_t *keys, const uint32_t *rows,
                              size_t count);

/* Counts a push to a key with no row. */
bool admission_allows(store_table *table, partition *partition, uint64_t key, uint32_t pushes);

#endif
