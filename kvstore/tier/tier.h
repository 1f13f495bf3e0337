/* The interface of the disk tier, where a store keeps what does not fit in memory. It is an ordered
 * key-value store whose keys are (space, number). A space is one table, or one store's backlogs.
 * Nothing in it outlasts the process. Any thread may call any function but `close`. */
#pragma once

#include "common/base/base.h"
#include "common/base/error.h"

typedef struct tier_entry {
    uint32_t space;
    uint32_t size; /* of the value, which a reader knows */
    uint64_t number;
    void *value;
} tier_entry;

typedef struct tier tier;

struct tier {
    /* Returns a space that no one has used. */
    uint32_t (*new_space)(tier *tier);

    /* Stores the entries, and deletes those whose value is NULL. */
    corf_status (*write)(tier *tier, const tier_entry *entries, size_t count);

    /* Copies each value to where `value` points, or sets that to NULL if there is none. */
    corf_status (*read)(tier *tier, tier_entry *entries, size_t count);

    /* Copies the values from `first` up to the number `last` to `first->value`, end to end.
     * `*count` is the most to copy, and becomes how many were. */
    corf_status (*scan)(tier *tier, const tier_entry *first, uint64_t last, size_t *count);

    /* Deletes a space that no one will use again. A failure only wastes disk. */
    void (*erase)(tier *tier, uint32_t space);

    /* Frees the tier and deletes its files, once its stores are freed. */
    void (*close)(tier *tier);
};
