#include "communicator/rpc/key_cache.h"

enum { MOST_REMEMBERED_KEYS = 1 << 22 };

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

static void release(cache_slot *slot)
{
    buffer_drop(slot->ranges);
    *slot = (cache_slot){0};
}

/* Plans are numbered as they are made, so the ranges of a read are mostly in this order already. */
static int by_plan(const void *first, const void *second)
{
    const key_range *a = first;
    const key_range *b = second;
    if (a->plan != b->plan)
        return a->plan < b->plan ? -1 : 1;
    if (a->table != b->table)
        return a->table < b->table ? -1 : 1;
    return (a->first > b->first) - (a->first < b->first);
}

/* A read gets its own slot from an earlier transmission, or else a free one, or the oldest. */
uint32_t cache_slots_reserve(cache_slots *slots, uint64_t read, buffer *ranges, size_t count,
                             nanoseconds now)
{
    ASSERT(read != 0 && count > 0);
    cache_slot *choice = slots->items;
    for (cache_slot *slot = choice + 1;
         slot < slots->items + KEY_CACHE_SLOTS && choice->read != read; slot++)
        if (slot->read == read || live_read(slot, now) < live_read(choice, now))
            choice = slot;
    release(choice);
    key_range *items = (key_range *)ranges->data;
    size_t sorted = 1;
    while (sorted < count && by_plan(&items[sorted - 1], &items[sorted]) <= 0)
        sorted++;
    if (sorted < count)
        qsort(items, count, sizeof *items, by_plan);
    *choice = (cache_slot){read, now, ranges, count, count, false};
    return (uint32_t)(choice - slots->items) + 1;
}

void cache_slots_confirm(cache_slots *slots, uint64_t read, bool is_cached)
{
    for (cache_slot *slot = slots->items; slot < slots->items + KEY_CACHE_SLOTS; slot++)
        if (slot->read == read && !(slot->is_confirmed = is_cached))
            release(slot);
}

static key_range *find_range(const cache_slot *slot, const key_range *keys)
{
    /* Pushes usually come in the order of the pull. */
    key_range *items = (key_range *)slot->ranges->data;
    key_range *range = items + slot->count - slot->unclaimed;
    if (by_plan(range, keys) != 0)
        range = bsearch(keys, items, slot->count, sizeof *items, by_plan);
    return range != NULL && range->count == keys->count && !range->is_claimed ? range : NULL;
}

bool cache_slots_claim(cache_slots *slots, key_range keys, fragment *write, nanoseconds now)
{
    for (uint32_t i = 0; i < KEY_CACHE_SLOTS; i++) {
        uint32_t number = (slots->last_hit + i) % KEY_CACHE_SLOTS;
        cache_slot *slot = &slots->items[number];
        key_range *range =
            slot->is_confirmed && live_read(slot, now) != 0 ? find_range(slot, &keys) : NULL;
        if (range == NULL)
            continue;
        slots->last_hit = number;
        write->cache_slot = (uint16_t)(number + 1);
        write->cached_read = slot->read;
        write->cached_fragment = range->fragment;
        range->is_claimed = true;
        if (--slot->unclaimed == 0)
            release(slot);
        return true;
    }
    return false;
}

void cache_slots_clear(cache_slots *slots)
{
    for (size_t i = 0; i < KEY_CACHE_SLOTS; i++)
        release(&slots->items[i]);
}
