/* The keys of a table that have changed in each generation, so that a delta need visit no other
 * row. Once the keys are a large part of the table, the oldest generations are left out, since for
 * a delta that needs them, walking all rows costs little more. */
#pragma once

#include "kvstore/memory/budget.h"

/* Starts as all zeros. */
typedef struct change_log {
    struct logged_keys *logged;   /* NULL while there are none */
    uint32_t unlogged_generation; /* the last that was left out */
} change_log;

/* Logs a key's first change in the current generation. The table has so many `rows`. */
void change_log_add(change_log *self, budget *budget, uint64_t key, uint32_t generation,
                    uint64_t rows);

/* Gives the keys that changed after generation `base`, up to the end of `last`. Some may come
 * twice. Returns false if the log does not have them all. */
bool change_log_find(const change_log *self, uint32_t base, uint32_t last, const uint64_t **keys,
                     size_t *count);

/* Forgets the changes up to the end of `generation`. Forgetting all frees the log. */
void change_log_forget(change_log *self, budget *budget, uint32_t generation);
