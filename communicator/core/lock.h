/* A mutex that knows which thread holds it, so that code can assert that it does, or does not.
 * The simulator gives each fiber a pthread_self() of its own, so the assertions hold there too. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/base.h"

typedef struct owned_lock {
    pthread_mutex_t mutex;
    atomic_uintptr_t holder; /* One more than its pthread_t, or 0. */
} owned_lock;

/* Whether the calling thread holds it. */
static inline bool lock_is_held(const owned_lock *lock)
{
    return atomic_load(&lock->holder) == (uintptr_t)pthread_self() + 1;
}

/* Call this after a wait that has released and retaken `mutex` by itself. */
static inline void lock_note_holder(owned_lock *lock)
{
    atomic_store_explicit(&lock->holder, (uintptr_t)pthread_self() + 1, memory_order_relaxed);
}

static inline void lock_acquire(owned_lock *lock)
{
    ASSERT(!lock_is_held(lock));
    pthread_mutex_lock(&lock->mutex);
    lock_note_holder(lock);
}

static inline void lock_release(owned_lock *lock)
{
    ASSERT(lock_is_held(lock));
    atomic_store_explicit(&lock->holder, 0, memory_order_relaxed);
    pthread_mutex_unlock(&lock->mutex);
}
