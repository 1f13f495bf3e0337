/* Reference-counted buffers from a pool with a free list for each power-of-two size, so that the
 * steady state takes no page faults. Any thread may take, hold and drop buffers. */
#pragma once

#include <stdatomic.h>

#include "common/base/base.h"

typedef struct buffer_pool buffer_pool;

typedef struct buffer {
    atomic_uint references;
    size_t capacity;
    buffer_pool *pool;
    struct buffer *next;        /* in its free list, while it is idle */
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

/* These add and remove a reference. Both take NULL. */
buffer *buffer_hold(buffer *self);
void buffer_drop(buffer *self);

/* `size` bytes in a buffer of their own, not cleared. `owner` is NULL when memory is out. */
slice slice_new(buffer_pool *pool, size_t size);

/* The same, with a copy of `data` in them. */
slice slice_copy(buffer_pool *pool, const void *data, size_t size);

/* Concatenates slices, and gives the result a reference of its own. It copies nothing if they lie
 * one after another in one buffer. Returns false when memory is out. */
bool slices_join(buffer_pool *pool, const slice *parts, size_t count, slice *joined);

static inline slice slice_hold(slice self)
{
    buffer_hold(self.owner);
    return self;
}

static inline void slice_drop(slice *self)
{
    buffer_drop(self->owner);
    *self = (slice){0};
}

/* Takes the reference out of `source`, which is left empty. */
static inline slice slice_move(slice *source)
{
    slice moved = *source;
    *source = (slice){0};
    return moved;
}
