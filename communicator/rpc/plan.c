#include "communicator/rpc/plan.h"

#include <string.h>

#include "common/numeric/key_set.h"
#include "common/numeric/partitioning.h"
#include "common/numeric/vector.h"

static atomic_uint_fast64_t plan_count;

/* This is a counting sort. `moved` gets the new place of each of the set's keys. */
static void sort_by_partition(plan *self, const key_set *distinct, uint32_t partitions,
                              uint32_t *moved)
{
    uint32_t *ends = self->starts + 1;
    memset(self->starts, 0, (partitions + 1) * sizeof *self->starts);
    partitions_of_keys(moved, distinct->keys, distinct->count, partitions);
    for (size_t i = 0; i < distinct->count; i++)
        ends[moved[i]]++;
    uint32_t start = 0;
    for (uint32_t partition = 0; partition < partitions; partition++) {
        uint32_t size = ends[partition];
        ends[partition] = start;
        start += size;
    }
    ASSERT(start == distinct->count);
    for (size_t i = 0; i < distinct->count; i++) {
        moved[i] = ends[moved[i]]++;
        self->keys[moved[i]] = distinct->keys[i];
    }
}

static plan *allocate(buffer_pool *pool, uint32_t partitions, size_t count, size_t distinct)
{
    buffer *memory = buffer_take(pool, sizeof(plan) + distinct * sizeof(uint64_t) +
                                           (count + partitions + 1) * sizeof(uint32_t));
    if (memory == NULL)
        return NULL;
    plan *self = (plan *)memory->data;
    *self = (plan){.owner = memory, .count = count, .distinct = distinct, .serial = ++plan_count};
    self->keys = (uint64_t *)(self + 1);
    self->places = (uint32_t *)(self->keys + distinct);
    self->starts = self->places + count;
    return self;
}

static const uint64_t *pack(key_list keys, uint64_t *room)
{
    for (size_t i = 0; i < keys.count; i++)
        room[i] = keys.items[i * keys.stride];
    return room;
}

corf_status plan_new(buffer_pool *pool, uint32_t partitions, key_list keys, plan **result)
{
    size_t count = keys.count;
    size_t packed_bytes = keys.stride != 1 ? count * sizeof(uint64_t) : 0;
    buffer *scratch = buffer_take(pool, packed_bytes + 2 * count * sizeof(uint32_t));
    if (scratch == NULL)
        return fail_no_memory();
    const uint64_t *packed = packed_bytes > 0 ? pack(keys, (uint64_t *)scratch->data) : keys.items;
    uint32_t *places = (uint32_t *)(scratch->data + packed_bytes);
    uint32_t *moved = places + count;
    key_set distinct = {.pool = pool};
    corf_status status = key_set_add(&distinct, packed, count, places);
    plan *self = status == CORF_OK ? allocate(pool, partitions, count, distinct.count) : NULL;
    if (self != NULL) {
        sort_by_partition(self, &distinct, partitions, moved);
        for (size_t i = 0; i < count; i++)
            self->places[i] = moved[places[i]];
        *result = self;
    }
    key_set_clear(&distinct);
    buffer_drop(scratch);
    TRY(status);
    return self != NULL ? CORF_OK : fail_no_memory();
}

bool plan_fits(const plan *self, key_list keys)
{
    if (self == NULL || self->count != keys.count)
        return false;
    /* The pulled rows have pushed the plan out of the cache, and it comes back faster in order. */
    bool begins_alike = keys.count > 0 && self->keys[self->places[0]] == keys.items[0];
    for (size_t i = 0; begins_alike && i < self->distinct; i += CACHE_LINE / sizeof *self->keys)
        prefetch_line(&self->keys[i]);
    for (size_t i = 0; i < keys.count; i++)
        if (self->keys[self->places[i]] != keys.items[i * keys.stride])
            return false;
    return true;
}

plan *plan_hold(plan *self)
{
    if (self != NULL)
        buffer_hold(self->owner);
    return self;
}

void plan_drop(plan *self)
{
    if (self != NULL)
        buffer_drop(self->owner);
}
