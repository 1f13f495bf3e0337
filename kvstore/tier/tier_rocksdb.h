/* The disk tier as a RocksDB database, with no write-ahead log (libtier.la). A server opens one for
 * all of its stores. */
#pragma once

#include "kvstore/tier/tier.h"

enum { TIER_ROCKSDB_MIN_MEMORY = 12 << 20 };

/* Returns how much of a server's memory budget to give to the tier: a fifth and 10 MiB. Its stores
 * share the rest, less what the process needs for itself: 12 MiB for its code, and its buffers. */
uint64_t tier_rocksdb_share(uint64_t budget);

/* Makes an empty database in the folder `path`, whose parent exists, in place of any that a dead
 * process left there; one in use is CORF_UNAVAILABLE. Its buffers and caches stay within `memory`,
 * if the C library gives large blocks back to the system when they are freed. */
corf_status tier_rocksdb_open(const char *path, uint64_t memory, tier **result);
