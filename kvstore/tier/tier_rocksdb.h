/* The disk tier as a RocksDB database, with no write-ahead log (libtier.la). Each page is a value
 * under its number. A server opens one for all of its stores. */
#pragma once

#include "kvstore/tier/tier.h"

enum { TIER_ROCKSDB_MIN_MEMORY = 12 << 20 };

/* Returns how much of a server's memory budget to give to the tier: 9 MiB, and a sixteenth but no
 * more than 192 MiB. What it needs for each page is counted by the stores. */
uint64_t tier_rocksdb_share(uint64_t budget);

/* Makes an empty database in the folder `path`, whose parent exists, in place of any that a dead
 * process left there; one in use is CORF_UNAVAILABLE. Its buffers stay within `memory`. */
corf_status tier_rocksdb_open(const char *path, uint64_t memory, tier **result);
