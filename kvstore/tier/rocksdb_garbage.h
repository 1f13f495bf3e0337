/* Takes erased pages out of the tier's database. RocksDB is never told to delete one. Pages that
 * were written together mostly die together, so most files can be removed whole. A file that a few
 * pages keep alive is rewritten, through a compaction filter that drops the others. */
#pragma once

#include <endian.h>
#include <rocksdb/c.h>

#include "kvstore/tier/disk_monitor.h"
#include "kvstore/tier/live_pages.h"

/* A page's key is its number, big-endian so that RocksDB's order is that of the log. */
typedef struct page_key {
    char bytes[sizeof(uint64_t)];
} page_key;

static inline page_key page_key_of(uint64_t number)
{
    page_key key;
    number = htobe64(number);
    memcpy(key.bytes, &number, sizeof number);
    return key;
}

static inline uint64_t page_number_of(const char *key)
{
    uint64_t number;
    memcpy(&number, key, sizeof number);
    return be64toh(number);
}

/* The caller destroys the filter, after the database. */
rocksdb_compactionfilter_t *garbage_filter_new(live_pages *live);

/* Removes the files that have only erased pages, and rewrites a few others if more than `tolerated`
 * bytes of garbage are left. Returns about how many bytes of it are left in the end. */
uint64_t garbage_reclaim(rocksdb_t *database, live_pages *live, disk_monitor *monitor,
                         uint64_t tolerated);
