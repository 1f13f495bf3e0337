#include "kvstore/memory/frequency_filter.h"

enum { VALUE_BITS = 16, MIN_CAPACITY = 8 };

/* The capacity salts the hash. Otherwise entries that come in the order of a larger filter would
 * pile up. */
static size_t home_of(const frequency_filter *filter, uint64_t hash)
{
    return probe_first(hash_key((hash >> VALUE_BITS) + filter->capacity), filter->capacity);
}

/* Returns the place of the key's entry, or the empty one where it would go. */
static size_t find(const frequency_filter *filter, uint64_t hash)
{
    size_t at = home_of(filter, hash);
    while (filter->entries[at] != 0 && (filter->entries[at] ^ hash) >> VALUE_BITS != 0)
        at = probe_next(at, filter->capacity);
    return at;
}

static void set(frequency_filter *filter, size_t at, uint64_t entry)
{
    filter->count += (size_t)(entry != 0) - (filter->entries[at] != 0);
    filter->recent +=
        (size_t)((entry & FREQUENCY_RECENT) != 0) - ((filter->entries[at] & FREQUENCY_RECENT) != 0);
    filter->entries[at] = entry;
}

void frequency_put(frequency_filter *filter, uint64_t entry)
{
    set(filter, find(filter, entry), entry);
}

bool frequency_reserve(frequency_filter *filter, account *account)
{
    size_t needed = filter->count + filter->expected;
    filter->expected = 0;
    bool fits = needed * 20 <= filter->capacity * 17;
    if (fits && (needed + MIN_CAPACITY) * 4 >= filter->capacity)
        return true;
    frequency_filter resized = {.capacity = needed + needed / 2 + MIN_CAPACITY};
    if (resized.capacity <= UINT32_MAX)
        resized.entries = account_allocate(account, resized.capacity * sizeof *resized.entries);
    if (!resized.entries)
        return fits;
    for (size_t at = 0; at < filter->capacity; at++)
        if (filter->entries[at] != 0)
            frequency_put(&resized, filter->entries[at]);
    ASSERT(resized.count == filter->count && resized.recent == filter->recent);
    frequency_free(filter, account);
    *filter = resized;
    return true;
}

void frequency_free(frequency_filter *filter, account *account)
{
    account_free(account, filter->entries, filter->capacity * sizeof *filter->entries);
    *filter = (frequency_filter){0};
}

uint32_t frequency_add(frequency_filter *filter, uint64_t hash, uint32_t more)
{
    size_t at = find(filter, hash);
    uint32_t count = filter->entries[at] & FREQUENCY_COUNT;
    count = MIN(count + more, (uint32_t)FREQUENCY_COUNT);
    set(filter, at, hash >> VALUE_BITS << VALUE_BITS | FREQUENCY_RECENT | count);
    return count;
}

/* This is backward-shift deletion: later entries that the hole would hide are moved into it. */
static void erase(frequency_filter *filter, size_t hole)
{
    set(filter, hole, 0);
    for (size_t at = probe_next(hole, filter->capacity); filter->entries[at] != 0;
         at = probe_next(at, filter->capacity)) {
        size_t home = home_of(filter, filter->entries[at]);
        bool stays = hole < at ? hole < home && home <= at : hole < home || home <= at;
        if (!stays) {
            filter->entries[hole] = filter->entries[at];
            filter->entries[at] = 0;
            hole = at;
        }
    }
}

void frequency_forget(frequency_filter *filter, uint64_t hash)
{
    if (filter->count == 0)
        return;
    size_t at = find(filter, hash);
    if (filter->entries[at] != 0)
        erase(filter, at);
}

void frequency_forget_range(frequency_filter *filter, hash_range range)
{
    for (size_t at = 0; at < filter->capacity; at++)
        while (filter->entries[at] != 0 && hash_range_has(range, filter->entries[at]))
            erase(filter, at);
}

void frequency_age(frequency_filter *filter)
{
    for (size_t at = 0; at < filter->capacity; at++)
        while (filter->entries[at] != 0 && !(filter->entries[at] & FREQUENCY_RECENT))
            erase(filter, at);
    for (size_t at = 0; at < filter->capacity; at++)
        filter->entries[at] &= ~(uint64_t)FREQUENCY_RECENT;
    ASSERT(filter->count == filter->recent);
    filter->recent = 0;
}
