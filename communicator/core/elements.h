/* Arrays of each corf_type: their sizes, the arithmetic of an allreduce, and copies that bypass the
 * processor's cache. Nothing here needs the lock. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

/* These give 0, or "unknown", for any other number. */
size_t element_size(uint32_t type);
const char *element_name(uint32_t type);
const char *reduction_name(uint32_t op);

bool element_is_reducible(uint32_t type);

/* It computes to = first op second, where `to` may be `first`. With no `first`, to = second. The
 * last reduction of a mean has the number of its terms as `divisor`, and all others have 1. */
typedef struct reduction {
    corf_type type;
    corf_op op;
    void *to;
    const void *first, *second;
    size_t count, divisor;
    void *aside; /* If set, it gets a copy of `second`, past the cache. */
} reduction;

void elements_reduce(const reduction *task);

/* As memcpy(), for bytes that will not be read soon. */
void copy_past_cache(void *to, const void *from, size_t size);

void swap_bytes(uint8_t *restrict left, uint8_t *restrict right, size_t size);

/* Gives `room` a new buffer of this size, unless it has one. Fill it through `room->owner`. */
corf_status slice_allocate(slice *room, buffer_pool *pool, size_t size);
