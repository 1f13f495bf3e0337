#include "tools/io/repeats.h"

#include "common/hash.h"

#include <stdlib.h>

enum { SLOTS = 1 << 18 };

struct repeats {
    uint64_t slots[SLOTS]; /* 0 is empty */
    size_t used;
    bool has_zero;
    uint64_t previous;
};

repeats *repeats_new(void)
{
    return calloc(1, sizeof(repeats));
}

static bool came_before(repeats *self, uint64_t key)
{
    if (key == 0) {
        bool had_zero = self->has_zero;
        self->has_zero = true;
        return had_zero;
    }
    size_t slot = hash_key(key) % SLOTS;
    for (; self->slots[slot] != 0; slot = (slot + 1) % SLOTS)
        if (self->slots[slot] == key)
            return true;
    if (self->used < REMEMBERED_KEYS) {
        self->slots[slot] = key;
        self->used++;
    }
    return key == self->previous;
}

size_t repeats_count(repeats *self, const uint64_t *keys, size_t count)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found += came_before(self, keys[i]);
        self->previous = keys[i];
    }
    return found;
}
