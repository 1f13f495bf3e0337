/* Deduplicates keys, in the order of their first appearance, and gives the inverse indices. It is a
 * hash table with open addressing and linear probing. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Begin with {.pool = pool}. */
typedef struct key_set {
    buffer_pool *pool;
    uint64_t *keys; /* the distinct ones */
    size_t count;

    buffer *memory;
    uint32_t *slots; /* 0, or one more than a place in `keys` */
    unsigned slot_bits;
    size_t capacity;
} key_set;

/* Adds the keys that are new, and sets places[i] to where keys[i] stands in the set. */
corf_status key_set_add(key_set *set, const uint64_t *keys, size_t count, uint32_t *places);

/* Makes it empty, and gives its memory back. */
void key_set_clear(key_set *set);
