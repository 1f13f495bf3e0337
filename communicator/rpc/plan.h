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

corf_status plan_new(buffer_pool *pool, uint32_t partitions, const uint64_t *keys, size_t count,
                     plan **result);

/* Whether it was made from these keys, in this order. Takes NULL. */
bool plan_fits(const plan *self, const uint64_t *keys, size_t count);

/* These count references, and take NULL. */
plan *plan_hold(plan *self);
void plan_drop(plan *self);
