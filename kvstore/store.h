/* The rows of one worker's partitions. A store belongs to one thread.
 *
 * What a partition holds is a function of the writes to its keys, in their order. It does not
 * depend on which other partitions share the store, or on the processor. Keys are aligned to 8
 * bytes and values to 4. Keys within one write are distinct; if not, they are taken one by one.
 * A write that fails has changed nothing. */
#ifndef CORF_KVSTORE_STORE_H
#define CORF_KVSTORE_STORE_H

#include "common/table_spec.h"

typedef struct store store;
typedef struct store_table store_table;

typedef struct store_config {
    uint32_t partitions; /* of the whole job */
} store_config;

corf_status store_new(const store_config *config, store **made);
void store_free(store *store);

/* The table lasts as long as the store. */
corf_status store_add_table(store *store, const table_spec *spec, store_table **made);

/* Copies out `dim` values a key; initial values where there is no row. `found` may be NULL. */
corf_status store_pull(store_table *table, const uint64_t *keys, size_t count, float *values,
                       uint8_t *found);

/* Copies out (shows, clicks) a key; zeros where there is no row. */
corf_status store_pull_clicks(store_table *table, const uint64_t *keys, size_t count,
                              float *counts);

typedef enum write_kind {
    WRITE_PUSH,             /* run the optimizer on `values` / `divisor` */
    WRITE_ADD,              /* add `values`, as GEO does; admission and bounds apply */
    WRITE_ASSIGN,           /* set values and reset the optimizer state; admits at once */
    WRITE_ASSIGN_IF_ABSENT, /* the same, only for keys with no row */
    WRITE_REMOVE,           /* no `values` */
    WRITE_CLICKS,           /* add 2 values a key to the counts of stored rows */
    WRITE_KINDS
} write_kind;

typedef struct store_write {
    write_kind kind;
    const uint64_t *keys;
    size_t count;
    const float *values;
    double lr;     /* WRITE_PUSH */
    float divisor; /* WRITE_PUSH */
    uint64_t step; /* the global step, for admission and eviction; may be older than the last */
} store_write;

corf_status store_apply(store_table *table, const store_write *write);

/* As corf_shrink(), for one partition. */
corf_status store_shrink(store_table *table, uint32_t partition, float decay, float min_score);

/* Tells every partition that the job has reached `step`, so that rows expire also where nothing
 * is written. Costs nothing when the table does not evict by age. */
corf_status store_advance(store_table *table, uint64_t step);

uint64_t store_rows(const store_table *table);
uint64_t store_bytes(const store_table *table);

#endif
