/* What the two databases of rows, the disk tier and a checkpoint's part, have in common. */
#pragma once

#include <rocksdb/c.h>

#include "common/checkpoint/rocksdb_log.h"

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
