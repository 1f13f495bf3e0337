/* Hash partitioning of keys. Stored data depends on these functions, so they never change. */
#pragma once

#include <stdint.h>

/* A bijection in which every bit of the result depends on every bit of the key (SplitMix64's
 * finaliser). */
static inline uint64_t hash_key(uint64_t key)
{
    key = (key ^ key >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    key = (key ^ key >> 27) * UINT64_C(0x94d049bb133111eb);
    return key ^ key >> 31;
}

/* Uses the hash's high half, which leaves the low half to indexes within a partition. */
static inline uint32_t partition_of_hash(uint64_t hash, uint32_t partitions)
{
    return (uint32_t)((hash >> 32) * partitions >> 32);
}

static inline uint32_t partition_of_key(uint64_t key, uint32_t partitions)
{
    return partition_of_hash(hash_key(key), partitions);
}
