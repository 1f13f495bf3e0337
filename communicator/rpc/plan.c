#include "communicator/plan.h"

#include <string.h>

#include "common/hash.h"
#include "common/key_set.h"

/* A counting sort. `moved` gets the new place of each of the set's keys. */
static void sort_by_partition(plan *into, const key_set *distinct, uint32_t partitions,
                              uint32_t *moved)
{
    uint32_t *ends = into->starts + 1;
    memset(into->starts, 0, (partitions + 1) * sizeof *into->starts);
    for (size_t i = 0; i < distinct->count; i++) {
        moved[i] = partition_of_key(distinct->keys[i], partitions);
        ends[moved[i]]++;
    }
    uint32_t start = 0;
    for (uint32_t partition = 0; partition < partitions; partition++) {
        uint32_t size = ends[partition];
        ends[partition] = start;
        start += size;
    }
    for (size_t i = 0; i < distinct->count; i++) {
        moved[i] = ends[moved[i]]++;
        into->keys[moved[i]] = distinct->keys[i];
    }
}

static plan *allocate(buffer_pool *pool, uint32_t partitions, size_t count, size_t distinct)
{
    buffer *memory = buffer_take(pool, sizeof(plan) + distinct * sizeof(uint64_t) +
                                           (count + partitions + 1) * sizeof(uint32_t));
    if (memory == NULL)
        return NULL;
    plan *made = (plan *)memory->data;
    *made = (plan){.owner = memory, .count = count, .distinct = distinct};
    made->keys = (uint64_t *)(made + 1);
    made->places = (uint32_t *)(made->keys + distinct);
    made->starts = made->places + count;
    return made;
}

corf_status plan_new(buffer_pool *pool, uint32_t partitions, const uint64_t *keys, size_t count,
                     plan **made)
{
    buffer *scratch = buffer_take(pool, 2 * count * sizeof(uint32_t));
    if (scratch == NULL)
        return fail_no_memory();
    uint32_t *places = (uint32_t *)scratch->data;
    uint32_t *moved = places + count;
    key_set distinct = {.pool = pool};
    corf_status status = key_set_add(&distinct, keys, count, places);
    plan *sorted = status == CORF_OK ? allocate(pool, partitions, count, distinct.count) : NULL;
    if (sorted != NULL) {
        sort_by_partition(sorted, &distinct, partitions, moved);
        for (size_t i = 0; i < count; i++)
            sorted->places[i] = moved[places[i]];
        *made = sorted;
    }
    key_set_clear(&distinct);
    buffer_drop(scratch);
    TRY(status);
    return sorted != NULL ? CORF_OK : fail_no_memory();
}

bool plan_fits(const plan *made, const uint64_t *keys, size_t count)
{
    if (made == NULL || made->count != count)
        return false;
    for (size_t i = 0; i < count; i++)
        if (made->keys[made->places[i]] != keys[i])
            return false;
    return true;
}

plan *plan_hold(plan *held)
{
    if (held != NULL)
        buffer_hold(held->owner);
    return held;
}

void plan_drop(plan *dropped)
{
    if (dropped != NULL)
        buffer_drop(dropped->owner);
}
