/* What the two databases of rows, the disk tier and a checkpoint's part, have in common. */
#pragma once

#include <endian.h>
#include <rocksdb/c.h>

#include "common/checkpoint/rocksdb_log.h"

enum { KEY_SIZE = sizeof(uint32_t) + sizeof(uint64_t) };

typedef struct database_key {
    char bytes[KEY_SIZE];
} database_key;

/* Both are big-endian, so that RocksDB's order is that of the spaces, and then of the numbers. */
static inline database_key key_of(uint32_t space, uint64_t number)
{
    database_key key;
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

/* Turns RocksDB's error message, if there is one, into a status, and frees it. */
static inline corf_status rocksdb_status(const char *context, const char *path, char *message)
{
    corf_status status = message ? fail(CORF_IO, "%s %s: %s", context, path, message) : CORF_OK;
    rocksdb_free(message);
    return status;
}

/* The caller destroys the result. Floats do not compress, and nothing is to be logged. */
static inline rocksdb_options_t *options_for_rows(void)
{
    rocksdb_options_t *options = rocksdb_options_create();
    rocksdb_options_set_compression(options, rocksdb_no_compression);
    rocksdb_options_set_info_log_level(options, LOG_HEADER_ONLY);
    rocksdb_options_set_stats_dump_period_sec(options, 0);
    rocksdb_options_set_stats_persist_period_sec(options, 0);
    return options;
}
