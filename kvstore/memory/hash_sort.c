#include "kvstore/memory/hash_sort.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, FEW_ITEMS = 40 };

static void insertion_sort(hashed_item *items, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        hashed_item item = items[i];
        size_t at = i;
        for (; at > 0 && items[at - 1].hash > item.hash; at--)
            items[at] = items[at - 1];
        items[at] = item;
    }
}

/* Groups the items by the top digit of their distance from the least, and gives each group's end.
 * Returns false if that has sorted them. */
static bool distribute(hashed_item *items, size_t count, size_t ends[DIGITS])
{
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (size_t i = 0; i < count; i++) {
        least = MIN(least, items[i].hash);
        most = MAX(most, items[i].hash);
    }
    int bits = 64 - __builtin_clzll((most - least) | 1);
    int shift = MAX(bits - DIGIT_BITS, 0);
    size_t next[DIGITS] = {0};
    for (size_t i = 0; i < count; i++)
        next[(items[i].hash - least) >> shift]++;
    for (size_t digit = 0, start = 0; digit < DIGITS; start = ends[digit++]) {
        ends[digit] = start + next[digit];
        next[digit] = start;
    }
    for (size_t digit = 0; digit < DIGITS; digit++) {
        while (next[digit] < ends[digit]) {
            size_t from = next[digit];
            hashed_item item = items[from];
            size_t place = next[(item.hash - least) >> shift]++;
            items[from] = items[place];
            items[place] = item;
        }
    }
    return shift > 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes 8 deep at most */
void hash_sort(hashed_item *items, size_t count)
{
    size_t ends[DIGITS];
    if (count <= FEW_ITEMS)
        insertion_sort(items, count);
    else if (distribute(items, count, ends))
        for (size_t digit = 0, start = 0; digit < DIGITS; start = ends[digit++])
            hash_sort(items + start, ends[digit] - start);
}
