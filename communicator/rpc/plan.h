/* A plan is the deduplication index of a call's keys: the distinct keys, sorted by partition, and
 * the inverse indices that lead back to the caller's order. It never changes, so threads share it
 * without the lock. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

typedef struct plan {
    buffer *owner; /* Holds the plan itself, and its arrays. */
    size_t count;  /* Of the caller's keys. */
    size_t distinct;
    uint64_t *keys;   /* Within a partition, they are in the order of first appearance. */
    uint32_t *places; /* For each of the caller's keys, its index in `keys`. */
    uint32_t *starts; /* Where each partition begins in `keys`. One more ends the last. */
    uint64_t serial;  /* No other plan in this process has it, and it is never 0. */
} plan;

/* A caller's keys, of which number i is items[i * stride]. */
typedef struct key_list {
    const uint64_t *items;
    size_t count, stride;
} key_list;

corf_status plan_new(buffer_pool *pool, uint32_t partitions, key_list keys, plan **result);

/* Whether it was made from these keys, in this order. Takes NULL. */
bool plan_fits(const plan *self, key_list keys);

/* These count references, and take NULL. */
plan *plan_hold(plan *self);
void plan_drop(plan *self);
