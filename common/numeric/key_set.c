#include "common/numeric/key_set.h"

#include <string.h>

#include "common/numeric/vector.h"

static const size_t most_keys = (size_t)1 << 31;

static inline size_t first_slot(uint64_t key, unsigned bits)
{
    return (key ^ key >> 29) * UINT64_C(0xd6e8feb86659fd93) >> (64 - bits);
}

typedef struct addition {
    key_set *set;
    const uint64_t *keys;
    size_t count;
    uint32_t *places;
} addition;

/* Each key's first slot is computed beforehand, in vectors, and waits in `places`.
 *
 * Whether a key is new cannot be predicted, so nothing branches on it. An empty slot leads to the
 * word before the keys, which is made to equal the key sought: the probe then ends in the same way
 * on a hit and on a gap. */
KERNEL void add(const addition *job)
{
    key_set *set = job->set;
    const uint64_t *keys = job->keys;
    size_t count = job->count;
    uint32_t *places = job->places;
    ASSERT(set->count + count <= set->capacity);
    uint64_t *numbered = set->keys - 1;
    uint32_t *slots = set->slots;
    unsigned bits = set->slot_bits;
    size_t mask = ((size_t)1 << bits) - 1;
    uint32_t next = (uint32_t)set->count + 1;

    EACH_LANE
    for (size_t i = 0; i < count; i++)
        places[i] = (uint32_t)first_slot(keys[i], bits);
    for (size_t i = 0; i < count; i++) {
        uint64_t key = keys[i];
        __builtin_prefetch(&slots[places[MIN(i + 12, count - 1)]]);
        size_t slot = places[i];
        numbered[0] = key;
        while (numbered[slots[slot]] != key)
            slot = (slot + 1) & mask;
        uint32_t is_new = slots[slot] == 0;
        uint32_t number = slots[slot] + is_new * next;
        slots[slot] = number;
        numbered[next] = key;
        next += is_new;
        places[i] = number - 1;
    }
    set->count = next - 1;
}
COMPILE_FOR_EACH_UNIT(add_kernels, add, const addition *);

static corf_status grow(key_set *set, size_t needed)
{
    if (needed > most_keys)
        return fail(CORF_LIMIT, "more than 2^31 distinct keys at once");
    key_set larger = {.pool = set->pool, .count = set->count, .slot_bits = 4};
    while (((size_t)1 << larger.slot_bits) < 2 * needed)
        larger.slot_bits++;
    size_t slots = (size_t)1 << larger.slot_bits;
    larger.capacity = slots / 2;
    larger.memory =
        buffer_take(set->pool, slots * sizeof(uint32_t) + (larger.capacity + 2) * sizeof(uint64_t));
    if (larger.memory == NULL)
        return fail_no_memory();
    larger.slots = memset(larger.memory->data, 0, slots * sizeof(uint32_t));
    larger.keys = (uint64_t *)(larger.slots + slots) + 1;

    for (size_t place = 0; place < set->count; place++) {
        size_t slot = first_slot(set->keys[place], larger.slot_bits);
        while (larger.slots[slot] != 0)
            slot = (slot + 1) & (slots - 1);
        larger.slots[slot] = (uint32_t)place + 1;
        larger.keys[place] = set->keys[place];
    }
    buffer_drop(set->memory);
    *set = larger;
    return CORF_OK;
}

corf_status key_set_add(key_set *set, const uint64_t *keys, size_t count, uint32_t *places)
{
    /* The keys go in stretches, so that a long list of few distinct keys needs little memory. */
    enum { STRETCH = 1 << 16 };
    for (size_t done = 0; done < count; done += STRETCH) {
        size_t more = MIN(count - done, STRETCH);
        if (set->count + more > set->capacity)
            TRY(grow(set, set->count + more));
        add_kernels[vector_unit_best()](&(addition){set, keys + done, more, places + done});
    }
    return CORF_OK;
}

void key_set_clear(key_set *set)
{
    buffer_drop(set->memory);
    *set = (key_set){.pool = set->pool};
}
