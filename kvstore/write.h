/* The steps of a write, for the others who change rows: shrinking and loading. */
#ifndef CORF_KVSTORE_WRITE_H
#define CORF_KVSTORE_WRITE_H

#include "kvstore/table.h"

typedef enum write_needs {
    NEEDS_ROWS = 1,      /* it may create rows */
    NEEDS_ADMISSION = 2, /* but only those that are admitted */
    NEEDS_REMOVALS = 4,  /* it may remove rows */
    NEEDS_NO_BUDGET = 8,
} write_needs;

/* Does all that can fail, and gives the keys' rows as table_find() does; with NEEDS_ROWS none is
 * NO_ROW. Whatever it returns, write_end() follows, with table->count as it was before. */
corf_status write_begin(store_table *table, const uint64_t *keys, size_t count, unsigned needs,
                        uint32_t **rows);
void write_end(store_table *table, uint32_t first_new);

/* The open partition of a key that write_begin() has had, or NULL if the table needs none. */
static inline partition *write_partition(const store_table *table, uint64_t key)
{
    if (!table->places)
        return NULL;
    return partition_find(table, partition_of_key(key, table->store->config.partitions));
}

/* Sets a row from its image, which need not be aligned. */
void write_image(store_table *table, uint32_t row, const void *image);

#endif
