/* A call's distinct keys, sorted by partition, and the way back to the caller's order.
 * A plan never changes, so threads share it, and a push reuses that of the pull before it. */
#ifndef CORF_COMMUNICATOR_PLAN_H
#define CORF_COMMUNICATOR_PLAN_H

#include "common/buffer.h"
#include "common/error.h"

typedef struct plan {
    buffer *owner; /* holds the plan itself, and its arrays */
    size_t count;  /* keys given */
    size_t distinct;
    uint64_t *keys;   /* within a partition, in the order of first appearance */
    uint32_t *places; /* for each key given, where it is in `keys` */
    uint32_t *starts; /* where each partition begins in `keys`; one more ends the last */
    uint64_t name;    /* 0, until it gets one under the communicator's lock */
} plan;

corf_status plan_new(buffer_pool *pool, uint32_t partitions, const uint64_t *keys, size_t count,
                     plan **made);

/* Whether it was made from these keys, in this order. Takes NULL. */
bool plan_fits(const plan *made, const uint64_t *keys, size_t count);

/* These take NULL. */
plan *plan_hold(plan *held);
void plan_drop(plan *dropped);

#endif
