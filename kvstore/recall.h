/* The rows that recent pulls found. A push mostly has the keys of one of them, and is then spared
 * its search. */
#ifndef CORF_KVSTORE_RECALL_H
#define CORF_KVSTORE_RECALL_H

#include "kvstore/slab.h"
#include "kvstore/store.h"

enum { RECALLED_PULLS = 32 };

typedef struct past_pull {
    const store_table *table;
    slab keys, rows;
    size_t count;
    uint64_t drops;  /* the table's, at the time */
    uint64_t serial; /* 0: the place is free */
} past_pull;

/* Starts as all zeros. */
typedef struct recall {
    past_pull pulls[RECALLED_PULLS];
    uint64_t serials;
} recall;

/* Begins to note a pull of `count` keys. NULL if it is not worth recalling. */
past_pull *recall_begin(store_table *table, size_t count);

/* Its next keys, and their rows. Takes NULL. */
void recall_add(past_pull *pull, const uint64_t *keys, const uint32_t *rows, size_t count);

/* The rows of a pull of these very keys, which is then forgotten, or NULL. They last until the next
 * pull. `*missing` of them are NO_ROW, though such a key may have got a row since. */
uint32_t *recall_take(store_table *table, const uint64_t *keys, size_t count, size_t *missing);

void recall_free(store *store);

#endif
