#include "common/base/buffer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SIZE_CLASSES = 48, SMALLEST = 64, HUGE_PAGE = 2 << 20 };

struct buffer_pool {
    pthread_mutex_t lock;
    buffer *idle[SIZE_CLASSES]; /* class c has a capacity of 2^c */
    bool wanted[SIZE_CLASSES];  /* the class has been asked for since the last trim */
    size_t idle_bytes, most_idle;
    size_t users; /* the owner, and every buffer that is out */
};

static unsigned class_of(size_t size)
{
    return 64 - (unsigned)__builtin_clzll(MAX(size, SMALLEST) - 1);
}

buffer_pool *buffer_pool_new(size_t most_idle)
{
    buffer_pool *pool = malloc(sizeof *pool);
    if (pool != NULL)
        *pool =
            (buffer_pool){.lock = PTHREAD_MUTEX_INITIALIZER, .most_idle = most_idle, .users = 1};
    return pool;
}

static void release_and_unlock(buffer_pool *pool)
{
    ASSERT(pool->users > 0);
    bool last = --pool->users == 0;
    pthread_mutex_unlock(&pool->lock);
    if (last) {
        pthread_mutex_destroy(&pool->lock);
        free(pool);
    }
}

static void empty_class(buffer_pool *pool, unsigned size_class)
{
    while (pool->idle[size_class] != NULL) {
        buffer *idle = pool->idle[size_class];
        pool->idle[size_class] = idle->next;
        pool->idle_bytes -= idle->capacity;
        free(idle);
    }
}

void buffer_pool_free(buffer_pool *pool)
{
    if (pool == NULL)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->most_idle = 0;
    for (unsigned size_class = 0; size_class < SIZE_CLASSES; size_class++)
        empty_class(pool, size_class);
    ASSERT(pool->idle_bytes == 0);
    release_and_unlock(pool);
}

void buffer_pool_trim(buffer_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    for (unsigned size_class = 0; size_class < SIZE_CLASSES; size_class++) {
        if (!pool->wanted[size_class])
            empty_class(pool, size_class);
        pool->wanted[size_class] = false;
    }
    pthread_mutex_unlock(&pool->lock);
}

static buffer *allocate(buffer_pool *pool, size_t capacity)
{
    bool huge = capacity > HUGE_PAGE;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : _Alignof(buffer), sizeof(buffer) + capacity))
        return NULL;
    if (huge)
        madvise(memory, capacity, MADV_HUGEPAGE);
    buffer *self = memory;
    self->capacity = capacity;
    self->pool = pool;
    return self;
}

buffer *buffer_take(buffer_pool *pool, size_t size)
{
    unsigned size_class = class_of(size);
    if (size_class >= SIZE_CLASSES)
        return NULL;
    size_t capacity = (size_t)1 << size_class;

    pthread_mutex_lock(&pool->lock);
    if (capacity > pool->most_idle)
        capacity = size; /* it will not be kept, so rounding up would only waste */
    buffer *self = pool->idle[size_class];
    if (self != NULL) {
        pool->idle[size_class] = self->next;
        pool->idle_bytes -= self->capacity;
    } else {
        self = allocate(pool, capacity);
    }
    pool->wanted[size_class] = true;
    pool->users += self != NULL;
    pthread_mutex_unlock(&pool->lock);

    if (self != NULL) {
        atomic_init(&self->references, 1);
        self->finish = NULL;
    }
    return self;
}

buffer *buffer_hold(buffer *self)
{
    ASSERT(self == NULL || self->references > 0);
    if (self != NULL)
        atomic_fetch_add_explicit(&self->references, 1, memory_order_relaxed);
    return self;
}

void buffer_drop(buffer *self)
{
    ASSERT(self == NULL || self->references > 0);
    if (self == NULL || atomic_fetch_sub(&self->references, 1) != 1)
        return;
    if (self->finish != NULL)
        self->finish(self->data);

    buffer_pool *pool = self->pool;
    unsigned size_class = class_of(self->capacity);
    pthread_mutex_lock(&pool->lock);
    bool keep = self->capacity == (size_t)1 << size_class &&
                pool->idle_bytes + self->capacity <= pool->most_idle;
    if (keep) {
        self->next = pool->idle[size_class];
        pool->idle[size_class] = self;
        pool->idle_bytes += self->capacity;
    }
    release_and_unlock(pool);
    if (!keep)
        free(self);
}

slice slice_new(buffer_pool *pool, size_t size)
{
    buffer *owner = buffer_take(pool, size);
    return owner != NULL ? (slice){owner, owner->data, size} : (slice){0};
}

slice slice_copy(buffer_pool *pool, const void *data, size_t size)
{
    slice copy = slice_new(pool, size);
    if (copy.size > 0)
        memcpy(copy.owner->data, data, size);
    return copy;
}

bool slices_join(buffer_pool *pool, const slice *parts, size_t count, slice *joined)
{
    slice whole = {0};
    bool is_adjacent = true;
    for (const slice *part = parts; part < parts + count; part++) {
        if (part->size == 0)
            continue;
        if (whole.size == 0)
            whole = (slice){part->owner, part->data, 0};
        is_adjacent = is_adjacent && part->owner == whole.owner &&
                      part->data == (const uint8_t *)whole.data + whole.size;
        whole.size += part->size;
    }
    *joined = is_adjacent ? slice_hold(whole) : slice_new(pool, whole.size);
    if (is_adjacent || joined->owner == NULL)
        return is_adjacent;
    uint8_t *end = joined->owner->data;
    for (const slice *part = parts; part < parts + count; part++)
        if (part->size > 0)
            end = mempcpy(end, part->data, part->size);
    return true;
}
