#include "common/buffer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SIZE_CLASSES = 48, SMALLEST = 64, HUGE_PAGE = 2 << 20 };

struct buffer_pool {
    pthread_mutex_t lock;
    buffer *idle[SIZE_CLASSES]; /* class c has a capacity of 2^c */
    bool wanted[SIZE_CLASSES];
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

static void unlock_as_one_user_less(buffer_pool *pool)
{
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
    unlock_as_one_user_less(pool);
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
    buffer *made = memory;
    made->capacity = capacity;
    made->pool = pool;
    return made;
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
    buffer *taken = pool->idle[size_class];
    if (taken != NULL) {
        pool->idle[size_class] = taken->next;
        pool->idle_bytes -= taken->capacity;
    } else {
        taken = allocate(pool, capacity);
    }
    pool->wanted[size_class] = true;
    pool->users += taken != NULL;
    pthread_mutex_unlock(&pool->lock);

    if (taken != NULL) {
        atomic_init(&taken->references, 1);
        taken->finish = NULL;
    }
    return taken;
}

buffer *buffer_hold(buffer *held)
{
    if (held != NULL)
        atomic_fetch_add_explicit(&held->references, 1, memory_order_relaxed);
    return held;
}

void buffer_drop(buffer *dropped)
{
    if (dropped == NULL || atomic_fetch_sub(&dropped->references, 1) != 1)
        return;
    if (dropped->finish != NULL)
        dropped->finish(dropped->data);

    buffer_pool *pool = dropped->pool;
    unsigned size_class = class_of(dropped->capacity);
    pthread_mutex_lock(&pool->lock);
    bool keep = dropped->capacity == (size_t)1 << size_class &&
                pool->idle_bytes + dropped->capacity <= pool->most_idle;
    if (keep) {
        dropped->next = pool->idle[size_class];
        pool->idle[size_class] = dropped;
        pool->idle_bytes += dropped->capacity;
    }
    unlock_as_one_user_less(pool);
    if (!keep)
        free(dropped);
}

slice slice_copy(buffer_pool *pool, const void *data, size_t size)
{
    buffer *copy = buffer_take(pool, size);
    if (copy == NULL)
        return (slice){0};
    if (size > 0)
        memcpy(copy->data, data, size);
    return (slice){copy, copy->data, size};
}
