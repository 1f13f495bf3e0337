/* Moving rows between memory and the tier: spill.c sends them out and fetch.c brings them in.
 *
 * A hand goes round all rows and takes those not used since it last passed. A row that the tier
 * has already is dropped. Another stays until the tier has confirmed it, so a failed write loses
 * nothing, and no read can overtake a write. */
#ifndef CORF_KVSTORE_SPILL_H
#define CORF_KVSTORE_SPILL_H

#include "kvstore/courier.h"
#include "kvstore/table.h"

/* An errand with the rows that it carries, in one allocation. */
typedef struct shipment {
    errand errand;
    store_table *table;
    uint64_t *keys;
    char *records;
    size_t capacity, bytes;
    uint64_t ticket;
} shipment;

typedef struct spill {
    courier *reader, *writer;
    uint64_t tickets, fetched;
    bool writing;
    size_t hand_table;
    uint32_t hand_row;
    bool stuck;      /* the last attempt to get within the budget failed */
    failure failure; /* of the last write */
    uint32_t block_space;
    uint64_t block_count;
    uint64_t *filter; /* a Bloom filter of all keys ever sent out: most new keys need no read */
    size_t filter_words;
} spill;

corf_status spill_start(store *store);

/* False if the tier certainly lacks the key. */
bool spill_may_hold(const store_table *table, uint64_t key);

/* These two do nothing without a tier. */
void spill_stop(store *store);

/* Starts rows on their way when memory is nearly full, and waits for them when it is over.
 * Row numbers change. */
void spill_settle(store *store);

/* Why there is no room, when spill.stuck. */
corf_status spill_explain(const store *store);

/* Has the tier's copy of an evicted row deleted, some time. */
void spill_doom(store_table *table, uint64_t key);

/* Completes table_find_resident() for a table that has spilled: every key gets a row or a ghost. */
corf_status fetch_now(store_table *table, const uint64_t *keys, size_t count, uint32_t *rows);

/* Takes in a read that the courier has done. */
void fetch_finish(store *store, shipment *shipment);

/* NULL for lack of memory. */
shipment *shipment_new(store_table *table, size_t capacity, bool writes);
void shipment_free(shipment *shipment);

/* Adds a key, and returns the place for its record. */
char *shipment_add(shipment *shipment, uint64_t key);

#endif
