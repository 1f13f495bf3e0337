/* GEO's local copy of one table: the rows that this trainer uses, each with the value that the
 * servers last gave, its `base`. The difference is what has still to be sent. */
#ifndef CORF_COMMUNICATOR_GEO_COPY_H
#define CORF_COMMUNICATOR_GEO_COPY_H

#include "common/key_set.h"
#include "common/list.h"
#include "kvstore/rule.h"

enum {
    ROW_KNOWN = 1,   /* has values; if not, only its optimizer state counts */
    ROW_STORED = 2,  /* the servers have it, or will */
    ROW_USED = 4,    /* read or written since the last exchange */
    ROW_CHANGED = 8, /* written since then */
    ROW_RECENT = 16, /* used since the copy was last shrunk */
    ROW_REUSED = 32, /* in more than one round */
};

typedef struct geo_copy {
    rule *rule;
    size_t dim, row_floats;
    key_set keys;
    LIST(float) rows;
    LIST(float) bases;
    LIST(uint8_t) flags;
    LIST(uint16_t) pushes;    /* since the last exchange, for admission */
    LIST(uint32_t) used;      /* the rows with ROW_USED */
    struct operation *answer; /* the read that ends the exchange in progress */
    uint64_t forgot_at;       /* reads from before this write may lack changes that it has let go */
} geo_copy;

corf_status geo_copy_new(const table_spec *spec, buffer_pool *pool, geo_copy **made);

/* Takes NULL. */
void geo_copy_free(geo_copy *copy);

static inline float *geo_row(const geo_copy *copy, uint32_t place)
{
    return copy->rows.items + place * copy->row_floats;
}

static inline float *geo_base(const geo_copy *copy, uint32_t place)
{
    return copy->bases.items + place * copy->dim;
}

/* Finds the keys' rows, adding those that are new as not known. The caller drops `*places`, an
 * array of uint32_t, which holds until the copy is shrunk. */
corf_status geo_copy_locate(geo_copy *copy, const uint64_t *keys, size_t count, buffer **places);

/* Marks located rows as used, and with `flags`. */
void geo_copy_use(geo_copy *copy, const uint32_t *places, size_t count, uint8_t flags);

/* Gives a row that is not known the servers' values. */
void geo_copy_learn(geo_copy *copy, uint32_t place, const float *values, bool stored);

/* Makes the servers' values a known row's base, and keeps what it has learnt meanwhile. */
void geo_copy_rebase(geo_copy *copy, uint32_t place, const float *values, bool stored);

/* Forgets the values of all rows that have no unsent change. */
void geo_copy_forget(geo_copy *copy);

/* Forgets all that it knows of its rows, unsent changes too. */
void geo_copy_reset(geo_copy *copy);

/* Drops at least half of the rows, those least used first, but none with an unsent change. */
corf_status geo_copy_shrink(geo_copy *copy);

size_t geo_copy_bytes(const geo_copy *copy);

#endif
