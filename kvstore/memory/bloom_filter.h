/* A blocked Bloom filter: each hash sets three bits of one word, so a test is one cache miss. */
#pragma once

#include "kvstore/memory/hashing.h"

/* Its owner gives it zeroed words. */
typedef struct bloom_filter {
    uint64_t *words;
    size_t size;
} bloom_filter;

static inline uint64_t bloom_bits(uint64_t hash)
{
    const uint64_t bit = 1;
    return bit << (hash & 63) | bit << (hash >> 6 & 63) | bit << (hash >> 12 & 63);
}

static inline void bloom_add(bloom_filter *filter, uint64_t hash)
{
    filter->words[probe_first(hash, filter->size)] |= bloom_bits(hash);
}

/* False means that the hash was certainly never added. */
static inline bool bloom_may_have(const bloom_filter *filter, uint64_t hash)
{
    return (bloom_bits(hash) & ~filter->words[probe_first(hash, filter->size)]) == 0;
}
