/* A growable array, aligned to a cache line, whose memory is counted. A small slab is on the heap.
 * A large one is mapped in huge pages, and grows without copying. */
#pragma once

#include "kvstore/memory/account.h"

/* Starts as all zeros. */
typedef struct slab {
    void *bytes;
    size_t size;     /* what may be used, and is counted */
    size_t mapped;   /* the addresses that it holds; 0 on the heap */
    size_t foreseen; /* the end of what slab_foresee() has returned */
} slab;

/* Returns what slab_reserve() would add to the account. */
size_t slab_growth(const slab *slab, size_t size);

/* The slow path of slab_reserve(). */
bool slab_grow(slab *slab, size_t size, account *account);

/* Makes `size` bytes usable; new ones hold anything. The bytes may move. Returns false for lack of
 * memory, with nothing changed. */
static inline bool slab_reserve(slab *slab, size_t size, account *account)
{
    return size <= slab->size || slab_grow(slab, size, account);
}

/* Returns the next page that a large slab will grow into, so that it can be faulted in early, or
 * NULL once that is far enough ahead. */
void *slab_foresee(slab *slab, size_t *size);

/* Gives back most of what lies beyond `size`. The bytes may move. */
void slab_trim(slab *slab, size_t size, account *account);

void slab_free(slab *slab, account *account);

/* A list of one type in a slab. It starts as all zeros. */
#define SLAB_LIST(type)                                                                            \
    struct {                                                                                       \
        union {                                                                                    \
            slab slab;                                                                             \
            type *items;                                                                           \
        };                                                                                         \
        size_t count;                                                                              \
    }

#define slab_list_bytes(list, length) ((length) * sizeof(__typeof__(*(list)->items)))

/* Returns false for lack of memory, with nothing changed. */
#define slab_list_push(list, item, account)                                                        \
    (slab_reserve(&(list)->slab, slab_list_bytes(list, (list)->count + 1), account) &&             \
     ((list)->items[(list)->count++] = (item), true))

#define slab_list_trim(list, account)                                                              \
    slab_trim(&(list)->slab, slab_list_bytes(list, (list)->count), account)
