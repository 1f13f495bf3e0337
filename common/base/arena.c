#include "common/base/arena.h"

#include <stdlib.h>

enum { ARENA_CAP = 64 << 20, ARENA_BLOCK = 64 << 10 };

struct arena_block {
    struct arena_block *next;
    size_t size;
    _Alignas(16) uint8_t data[];
};

void arena_init(arena *memory)
{
    memory->cap = ARENA_CAP;
    memory->used = 0;
    memory->spilled = 0;
    memory->blocks = NULL;
}

void arena_free(arena *memory)
{
    while (memory->blocks != NULL) {
        struct arena_block *block = memory->blocks;
        memory->blocks = block->next;
        free(block);
    }
    arena_init(memory);
}

void *arena_allocate(arena *memory, size_t size)
{
    if (size > memory->cap)
        return NULL;
    size = divide_up(size, 16) * 16;
    size_t room = memory->blocks != NULL ? memory->blocks->size : sizeof memory->first;
    ASSERT(memory->used <= room);
    if (size > room - memory->used) {
        room = MAX(size, ARENA_BLOCK);
        if (memory->spilled + room > memory->cap)
            return NULL;
        struct arena_block *block = malloc(sizeof *block + room);
        if (block == NULL)
            return NULL;
        block->next = memory->blocks;
        block->size = room;
        memory->blocks = block;
        memory->spilled += room;
        memory->used = 0;
    }
    uint8_t *start = memory->blocks != NULL ? memory->blocks->data : memory->first;
    memory->used += size;
    return start + memory->used - size;
}
