#include "communicator/rpc/key_cache.h"

enum { MOST_REMEMBERED_KEYS = 1 << 22 };

/* Fewer keys take no more room than the name of a slot. */
enum { LEAST_CACHED_KEYS = 3 };

void key_cache_list(const key_cache *cache, plan *plans[KNOWN_PLANS])
{
    for (size_t i = 0; i < KNOWN_PLANS; i++)
        plans[i] = plan_hold(i < RECENT_PLANS ? cache->recent[i] : *cache->latest);
}

void key_cache_remember(key_cache *cache, plan *keys)
{
    if (keys->count > MOST_REMEMBERED_KEYS)
        return;
    plan_drop(*cache->latest);
    *cache->latest = plan_hold(keys);
    if (cache->recent[0] == keys)
        return;
    plan_drop(cache->recent[RECENT_PLANS - 1]);
    memmove(cache->recent + 1, cache->recent, (RECENT_PLANS - 1) * sizeof(plan *));
    cache->recent[0] = plan_hold(keys);
}

void key_cache_free(key_cache *cache)
{
    for (size_t i = 0; i < RECENT_PLANS; i++)
        plan_drop(cache->recent[i]);
}

void key_cache_note_push(key_cache *cache)
{
    cache->reads_left = KEY_CACHE_SLOTS;
}

bool key_cache_note_read(key_cache *cache)
{
    bool asks = cache->reads_left > 0;
    cache->reads_left -= asks;
    return asks;
}

/* An expired slot counts as free. */
static uint64_t live_read(const cache_slot *slot, nanoseconds now)
{
    return now - slot->since < KEY_CACHE_TTL ? slot->read : 0;
}

/* A read gets its own slot from an earlier transmission, or else a free one, or the oldest. */
uint32_t cache_slots_reserve(cache_slot *slots, uint64_t read, key_range keys, nanoseconds now)
{
    ASSERT(read != 0 && keys.plan != 0);
    if (keys.count < LEAST_CACHED_KEYS)
        return 0;
    uint32_t choice = 0;
    for (uint32_t i = 1; i < KEY_CACHE_SLOTS && slots[choice].read != read; i++)
        if (slots[i].read == read || live_read(&slots[i], now) < live_read(&slots[choice], now))
            choice = i;
    slots[choice] = (cache_slot){.read = read, .since = now, .keys = keys};
    return choice + 1;
}

void cache_slots_confirm(cache_slot *slots, uint64_t read, bool is_cached)
{
    for (cache_slot *slot = slots; slot < slots + KEY_CACHE_SLOTS; slot++)
        if (slot->read == read && !(slot->is_confirmed = is_cached))
            *slot = (cache_slot){0};
}

bool cache_slots_claim(cache_slot *slots, key_range keys, Wire__Write *write, nanoseconds now)
{
    for (cache_slot *slot = slots; slot < slots + KEY_CACHE_SLOTS; slot++) {
        if (!slot->is_confirmed || slot->keys.plan != keys.plan || slot->keys.first != keys.first ||
            slot->keys.count != keys.count || live_read(slot, now) == 0)
            continue;
        write->cache_slot = (uint32_t)(slot - slots) + 1;
        write->cached_read = slot->read;
        *slot = (cache_slot){0};
        return true;
    }
    return false;
}
