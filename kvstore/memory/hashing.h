/* Arithmetic on the results of hash_key() that the store's hash tables share: ranges of hashes,
 * and linear probing in a table of any size. */
#pragma once

#include "common/base/base.h"
#include "common/base/hash.h"

/* Both ends belong to it. A partition is such a range, and so is a segment of an index. */
typedef struct hash_range {
    uint64_t first, last;
} hash_range;

static inline bool hash_range_has(hash_range range, uint64_t hash)
{
    return hash >= range.first && hash <= range.last;
}

/* Returns the hashes for which partition_of_hash() gives `partition`. */
static inline hash_range partition_range(uint32_t partition, uint32_t partitions)
{
    uint64_t first = divide_up((uint64_t)partition << 32, partitions) << 32;
    uint64_t next = divide_up((uint64_t)(partition + 1) << 32, partitions) << 32;
    return (hash_range){first, next - 1};
}

/* Scales a hash to a place below `size`, which is at most 2^32. Places keep the hashes' order. */
static inline size_t probe_first(uint64_t hash, size_t size)
{
    return (hash >> 32) * size >> 32;
}

static inline size_t probe_next(size_t place, size_t size)
{
    return place + 1 < size ? place + 1 : 0;
}
