/* An array that grows and shrinks, aligned to a cache line, and the count of memory in use.
 * A small slab is on the heap. A large one is mapped in huge pages and grows without copying. */
#ifndef CORF_KVSTORE_SLAB_H
#define CORF_KVSTORE_SLAB_H

#include "common/base.h"

/* Bytes in use, which also count in the parent. */
typedef struct account {
    size_t bytes;
    struct account *parent;
} account;

void account_add(account *account, size_t bytes);
void account_subtract(account *account, size_t bytes);

/* calloc() and free(), counted. */
void *account_allocate(account *account, size_t bytes);
void account_free(account *account, void *memory, size_t bytes);

/* Starts as all zeros. */
typedef struct slab {
    void *bytes;
    size_t size;     /* that may be used, and is counted */
    size_t mapped;   /* addresses held; 0 on the heap */
    size_t foreseen; /* the end of what slab_foresee() has given */
} slab;

/* What slab_reserve() would add to the account. */
size_t slab_growth(const slab *slab, size_t size);

bool slab_grow(slab *slab, size_t size, account *account);

/* Makes `size` bytes usable; new ones hold anything. The bytes may move. False for lack of
 * memory, with nothing changed. */
static inline bool slab_reserve(slab *slab, size_t size, account *account)
{
    return size <= slab->size || slab_grow(slab, size, account);
}

/* The next page that a large slab will grow into, or NULL once enough of them have been given. */
void *slab_foresee(slab *slab, size_t *size);

/* Gives back most of what lies beyond `size`. The bytes may move. */
void slab_trim(slab *slab, size_t size, account *account);

void slab_free(slab *slab, account *account);

#endif
