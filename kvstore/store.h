/* A key-value store of embedding rows: the tables of one worker's partitions. A store belongs to
 * one thread. This header makes stores and tables. Those that it includes have the operations:
 * a push starts at store_begin() in write.c, and a pull at store_pull() in pull.c.
 *
 * A partition is a deterministic state machine. What it holds is a function of the writes to its
 * keys, in their order. It does not depend on which other partitions share the store, on what is in
 * the disk tier, or on the processor.
 *
 * Keys are aligned to 8 bytes and values to 4. A mask of `partitions` has a flag for each partition
 * of the job, and NULL means all of them. */
#pragma once

#include "kvstore/load.h"
#include "kvstore/pull.h"
#include "kvstore/purge.h"
#include "kvstore/reservation.h"
#include "kvstore/shrink.h"
#include "kvstore/snapshot.h"
#include "kvstore/write.h"

typedef struct store_config {
    uint32_t partitions; /* of the whole job */
    uint64_t budget;     /* the bytes that this store may take; 0: any. See kvstore/reservation.h */
    struct tier *tier;   /* NULL, or where cold rows go; needs a budget and outlives the store */
    /* With a tier, this is called on another thread when store_poll() has something to do. If it is
     * NULL, the store starts no threads and waits for the tier itself, as a simulation needs. */
    void (*wake)(void *context);
    /* If set, this is told of memory that a growing table will soon write, so that it can be
     * faulted in early. Such memory is not counted, so a store with a budget tells of none. */
    void (*will_need)(void *context, void *bytes, size_t size);
    void *context;
} store_config;

corf_status store_new(const store_config *config, store **result);

/* Also erases what the store has in its tier. Takes NULL. */
void store_free(store *store);

/* The table lasts as long as the store. */
corf_status store_add_table(store *store, const table_spec *spec, store_table **result);

/* Tables are numbered from 0, in the order in which they were added. */
uint32_t store_table_number(const store_table *table);
const table_spec *store_table_spec(const store_table *table);

/* These take constant time, and count the rows in the tier too. */
uint64_t store_rows(const store_table *table);
uint64_t store_partition_rows(const store_table *table, uint32_t partition);

/* Returns the memory that a table takes. */
uint64_t store_bytes(const store_table *table);
