#include "kvstore/sightings.h"

#include "common/hash.h"

enum { VALUE_BITS = 16, MIN_CAPACITY = 8 };

/* Salted, because slots that come in the order of a larger table would otherwise pile up. */
static size_t home_of(const sightings *seen, uint64_t hash)
{
    return (hash_key((hash >> VALUE_BITS) + seen->capacity) >> 32) * seen->capacity >> 32;
}

static size_t after(const sightings *seen, size_t at)
{
    return at + 1 < seen->capacity ? at + 1 : 0;
}

/* The key's slot, or the empty one where it would go. */
static size_t find(const sightings *seen, uint64_t hash)
{
    size_t at = home_of(seen, hash);
    while (seen->slots[at] != 0 && (seen->slots[at] ^ hash) >> VALUE_BITS != 0)
        at = after(seen, at);
    return at;
}

static void set(sightings *seen, size_t at, uint64_t slot)
{
    seen->count += (size_t)(slot != 0) - (seen->slots[at] != 0);
    seen->recent +=
        (size_t)((slot & SIGHTING_RECENT) != 0) - ((seen->slots[at] & SIGHTING_RECENT) != 0);
    seen->slots[at] = slot;
}

void sightings_put(sightings *seen, uint64_t slot)
{
    set(seen, find(seen, slot), slot);
}

bool sightings_reserve(sightings *seen, size_t more, account *account)
{
    size_t needed = seen->count + more;
    bool fits = needed * 20 <= seen->capacity * 17;
    if (fits && (needed + MIN_CAPACITY) * 4 >= seen->capacity)
        return true;
    sightings resized = {.capacity = needed + needed / 2 + MIN_CAPACITY};
    if (resized.capacity <= UINT32_MAX)
        resized.slots = account_allocate(account, resized.capacity * sizeof *resized.slots);
    if (!resized.slots)
        return fits;
    for (size_t at = 0; at < seen->capacity; at++)
        if (seen->slots[at] != 0)
            sightings_put(&resized, seen->slots[at]);
    sightings_free(seen, account);
    *seen = resized;
    return true;
}

void sightings_free(sightings *seen, account *account)
{
    account_free(account, seen->slots, seen->capacity * sizeof *seen->slots);
    *seen = (sightings){0};
}

uint32_t sightings_add(sightings *seen, uint64_t hash, uint32_t more)
{
    size_t at = find(seen, hash);
    uint32_t count = seen->slots[at] & SIGHTING_COUNT;
    count = MIN(count + more, (uint32_t)SIGHTING_COUNT);
    set(seen, at, hash >> VALUE_BITS << VALUE_BITS | SIGHTING_RECENT | count);
    return count;
}

/* Moves back the later slots that could no longer be found past the hole. */
static void erase(sightings *seen, size_t hole)
{
    set(seen, hole, 0);
    for (size_t at = after(seen, hole); seen->slots[at] != 0; at = after(seen, at)) {
        size_t home = home_of(seen, seen->slots[at]);
        bool stays = hole < at ? hole < home && home <= at : hole < home || home <= at;
        if (!stays) {
            seen->slots[hole] = seen->slots[at];
            seen->slots[at] = 0;
            hole = at;
        }
    }
}

void sightings_forget(sightings *seen, uint64_t hash)
{
    if (seen->count == 0)
        return;
    size_t at = find(seen, hash);
    if (seen->slots[at] != 0)
        erase(seen, at);
}

void sightings_forget_range(sightings *seen, uint64_t first, uint64_t last)
{
    for (size_t at = 0; at < seen->capacity; at++)
        while (seen->slots[at] != 0 && seen->slots[at] >= first && seen->slots[at] <= last)
            erase(seen, at);
}

void sightings_age(sightings *seen)
{
    for (size_t at = 0; at < seen->capacity; at++)
        while (seen->slots[at] != 0 && !(seen->slots[at] & SIGHTING_RECENT))
            erase(seen, at);
    for (size_t at = 0; at < seen->capacity; at++)
        seen->slots[at] &= ~(uint64_t)SIGHTING_RECENT;
    seen->recent = 0;
}
