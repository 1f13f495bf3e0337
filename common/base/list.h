/* Dynamic arrays of any type. A zeroed list is empty, and free(list.items) disposes of one. The
 * macros evaluate their arguments more than once. Those that grow a list are false when memory is
 * out, and the list is then as it was. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "common/base/base.h"

#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

#define list_item_size(list) sizeof(__typeof__(*(list)->items))

/* Makes room for `more` items. */
#define list_room(list, more)                                                                      \
    list_grow(&(list)->items, &(list)->capacity, (list)->count + (more), list_item_size(list))

#define list_push(list, item)                                                                      \
    (list_room(list, 1) && ((list)->items[(list)->count++] = (item), true))

#define list_insert(list, at, item)                                                                \
    (list_room(list, 1) && (memmove((list)->items + (at) + 1, (list)->items + (at),                \
                                    ((list)->count++ - (at)) * list_item_size(list)),              \
                            (list)->items[at] = (item), true))

/* Removes items, and keeps the order of the rest. */
#define list_remove(list, at, how_many)                                                            \
    list_close_gap((list)->items, &(list)->count, at, how_many, list_item_size(list))

/* Points `item` at each item in turn. The body must not add or remove any. */
#define EACH(item, list)                                                                           \
    for (__typeof__(*(list)->items) *item = (list)->items;                                         \
         (item) != NULL && (item) != (list)->items + (list)->count; (item)++)

/* Binary search: sets `place` to the index of the first `item` for which `is_before` is false. */
#define list_search(list, place, item, is_before)                                                  \
    do {                                                                                           \
        (place) = 0;                                                                               \
        for (size_t high = (list)->count; (place) < high;) {                                       \
            size_t middle = ((place) + high) / 2;                                                  \
            __typeof__(*(list)->items) *item = &(list)->items[middle];                             \
            if (is_before)                                                                         \
                (place) = middle + 1;                                                              \
            else                                                                                   \
                high = middle;                                                                     \
        }                                                                                          \
    } while (0)

static inline bool list_grow(void *items, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return true;
    size_t larger = MAX(count, 2 * *capacity + 4);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = reallocarray(memory, larger, item_size);
    if (memory == NULL)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = larger;
    return true;
}

static inline void list_close_gap(void *items, size_t *count, size_t at, size_t how_many,
                                  size_t item_size)
{
    if (how_many == 0)
        return;
    ASSERT(at + how_many <= *count);
    char *gap = (char *)items + at * item_size;
    *count -= how_many;
    memmove(gap, gap + how_many * item_size, (*count - at) * item_size);
}
