/* What the two databases of rows, the disk tier and a checkpoint's part, have in common. */
#ifndef CORF_KVSTORE_ROCKSDB_ROWS_H
#define CORF_KVSTORE_ROCKSDB_ROWS_H

#include <endian.h>
#include <rocksdb/c.h>

#include "common/rocksdb_log.h"

enum { KEY_SIZE = sizeof(uint32_t) + sizeof(uint64_t) };

typedef struct key {
    char bytes[KEY_SIZE];
} key;

/* Both are big-endian, so that RocksDB's order is that of the spaces, and then of the numbers. */
static inline key key_of(uint32_t space, uint64_t number)
{
    key key;
    space = htobe32(space);
    number = htobe64(number);
    memcpy(key.bytes, &space, sizeof space);
    memcpy(key.bytes + sizeof space, &number, sizeof number);
    return key;
}

static inline uint32_t space_of(const char bytes[KEY_SIZE])
{
    uint32_t space;
    memcpy(&space, bytes, sizeof space);
    return be32toh(space);
}

/* For rocksdb_options_destroy(). Floats do not compress, and nothing is to be logged. */
static inline rocksdb_options_t *options_for_rows(void)
{
    rocksdb_options_t *options = rocksdb_options_create();
    rocksdb_options_set_compression(options, rocksdb_no_compression);
    rocksdb_options_set_info_log_level(options, LOG_HEADER_ONLY);
    rocksdb_options_set_stats_dump_period_sec(options, 0);
    rocksdb_options_set_stats_persist_period_sec(options, 0);
    return options;
}

#endif
