/* An arena (bump) allocator: many small allocations that are freed together. It has a cap, because
 * it mostly holds a decoded message, whose sizes come from a socket. Its first block is part of the
 * struct, so a small message needs no call to malloc(). */
#pragma once

#include "common/base/base.h"

typedef struct arena {
    size_t cap;     /* on `spilled`; the owner may change it after arena_init() */
    size_t used;    /* of the newest block */
    size_t spilled; /* the bytes of `blocks` */
    struct arena_block *blocks;
    _Alignas(16) uint8_t first[4096];
} arena;

void arena_init(arena *memory);

/* Frees all that has been allocated, and leaves the arena as arena_init() does. */
void arena_free(arena *memory);

/* Aligned to 16 bytes, and not cleared. NULL past the cap, or when memory is out. */
void *arena_allocate(arena *memory, size_t size);
