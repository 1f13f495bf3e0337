/* Reference-counted memory that goes back to a pool, so that the steady state takes no page
 * faults. Any thread may take, hold and drop buffers. */
#ifndef CORF_COMMON_BUFFER_H
#define CORF_COMMON_BUFFER_H

#include <stdatomic.h>

#include "common/base.h"

typedef struct buffer_pool buffer_pool;

typedef struct buffer {
    atomic_uint references;
    size_t capacity;
    buffer_pool *pool;
    struct buffer *next;
    void (*finish)(void *data); /* if set, called when the last reference goes */
    _Alignas(64) uint8_t data[];
} buffer;

/* Some bytes, and the buffer that keeps them alive. A zeroed slice is empty. */
typedef struct slice {
    buffer *owner;
    const void *data;
    size_t size;
} slice;

/* The pool keeps up to `most_idle` bytes for reuse. NULL when memory is out. */
buffer_pool *buffer_pool_new(size_t most_idle);

/* Buffers still in use stay valid. Takes NULL. */
void buffer_pool_free(buffer_pool *pool);

/* Gives back the idle buffers of every size that no one has taken since the last call. */
void buffer_pool_trim(buffer_pool *pool);

/* At least `size` bytes, not cleared, with one reference. NULL when memory is out. */
buffer *buffer_take(buffer_pool *pool, size_t size);

/* These take NULL. */
buffer *buffer_hold(buffer *held);
void buffer_drop(buffer *dropped);

/* A copy in a buffer of its own; `owner` is NULL when memory is out. */
slice slice_copy(buffer_pool *pool, const void *data, size_t size);

static inline slice slice_hold(slice held)
{
    buffer_hold(held.owner);
    return held;
}

static inline void slice_drop(slice *dropped)
{
    buffer_drop(dropped->owner);
    *dropped = (slice){0};
}

#endif
