/* The rows of one worker's partitions. A store belongs to one thread.
 *
 * What a partition holds is a function of the writes to its keys, in their order. It does not
 * depend on which other partitions share the store, or on the processor. Keys are aligned to 8
 * bytes and values to 4. Keys within one write are distinct; if not, they are taken one by one.
 * A write that fails has changed nothing.
 *
 * A mask of `partitions` has a flag for each partition of the job. NULL means all of them. */
#ifndef CORF_KVSTORE_STORE_H
#define CORF_KVSTORE_STORE_H

#include "common/table_spec.h"

typedef struct store store;
typedef struct store_table store_table;

typedef struct store_config {
    uint32_t partitions; /* of the whole job */
    uint64_t budget;     /* bytes that this store may take; 0: any. See "The budget" below */
    struct tier *tier;   /* NULL, or where cold rows go; needs a budget and outlives the store */
    /* With a tier: called on another thread when store_poll() has something to do. If NULL, the
     * store starts no threads and waits for the tier itself, as a simulation needs. */
    void (*wake)(void *context);
    /* If not NULL, it is told of memory that a growing table will soon write. That is not counted,
     * so a store with a budget tells of none. */
    void (*will_need)(void *context, void *bytes, size_t size);
    void *context;
} store_config;

corf_status store_new(const store_config *config, store **made);

/* Also erases what the store has in its tier. Takes NULL. */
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
    WRITE_ADD,              /* add `values`, as GEO does; see below */
    WRITE_ASSIGN,           /* set values and reset the optimizer state; admits at once */
    WRITE_ASSIGN_IF_ABSENT, /* the same, only for keys with no row */
    WRITE_REMOVE,           /* no `values` */
    WRITE_CLICKS,           /* add 2 values a key to the counts of stored rows */
    WRITE_ROWS,             /* set whole rows from images (table_spec_row_bytes); admits at once */
    WRITE_ROWS_IF_ABSENT,   /* the same, only for keys with no row */
    WRITE_SET,              /* set values and keep the optimizer state; admits at once */
    WRITE_KINDS
} write_kind;

/* Bounds and admission apply to WRITE_ADD. With admission, each key's values are followed by the
 * number of pushes that they stand for. */
typedef struct store_write {
    write_kind kind;
    const uint64_t *keys;
    size_t count;
    const float *values;
    double lr;     /* WRITE_PUSH */
    float divisor; /* WRITE_PUSH */
    uint64_t step; /* the global step, for admission and eviction; may be older than the last */
    bool reserved; /* the budget does not refuse it: after store_reserve(), or on a replica */
    bool is_small; /* every value is known to be below LARGE_FLOAT */
} store_write;

corf_status store_apply(store_table *table, const store_write *write);

/* The same in two halves, so that a write can be acknowledged as soon as nothing can stop it. Once
 * the first has succeeded, keep the keys and values, and call the second before any function but
 * these, store_pull() and store_advance(). The second does nothing if no write is left to do. */
corf_status store_begin(store_table *table, const store_write *write);
void store_finish(store *store);

/* A row stays as it is if an update would put a NaN or an infinity in it. */
typedef struct store_overflow {
    const store_table *table; /* NULL: there has been none */
    uint64_t key;
} store_overflow;

/* One of the rows to which that has happened since the last call. */
store_overflow store_take_overflow(store *store);

/* As corf_shrink(), for one partition. */
corf_status store_shrink(store_table *table, uint32_t partition, float decay, float min_score);

/* Tells the partitions that the job has reached `step`, so that rows expire also where nothing
 * is written. It is a write to each. Costs nothing when the table does not evict by age. */
corf_status store_advance(store_table *table, const bool *partitions, uint64_t step);

/* Removes all that the store has of a partition, in every table, about a millisecond's work at a
 * time: CORF_OK asks for another call, also a failure may be followed by one, and after CORF_DONE
 * the partition is as if never used. Do not write to it in between. Open snapshots stay true, and
 * a later delta says that the partition was cleared. */
corf_status store_forget(store *store, uint32_t partition);

/* The same for one table, and at one go. */
corf_status store_clear(store_table *table, uint32_t partition);

/* These take constant time, and count the rows in the tier too. */
uint64_t store_rows(const store_table *table);
uint64_t store_partition_rows(const store_table *table, uint32_t partition);

uint64_t store_bytes(const store_table *table);

const table_spec *store_table_spec(const store_table *table);

/* The floats in `values` for each key of a write of this kind. */
size_t store_write_floats(const store_table *table, write_kind kind);

/* ---- The budget ----
 *
 * It covers rows, indexes, counters, open snapshots and reservations. Without a tier, a write
 * that needs more fails with CORF_LIMIT; rows that exist can always be read, changed and removed.
 * With a tier, cold rows leave memory and results stay the same bits. If the tier fails, calls
 * that need it return CORF_IO and no row is lost. A write of more than 1/32 of the budget is
 * then applied in slices, and a failed read can come between two of them. */

/* All that counts against the budget now. */
uint64_t store_memory(const store *store);

/* Sets room aside for a push that will be applied later: `staged_bytes` that the caller holds
 * until then, and the rows that `keys` lack. CORF_LIMIT if there is none. Give `*room` to
 * store_release() when the push is applied (with store_write.reserved) or dropped. Pushes that
 * need no new row may go a tenth past the budget, so that a full store can still train. */
corf_status store_reserve(store_table *table, const uint64_t *keys, size_t count,
                          size_t staged_bytes, uint64_t *room);
void store_release(store *store, uint64_t room);

/* The same for a push that another copy has accepted. Returns the room. */
uint64_t store_reserve_anyway(store_table *table, const uint64_t *keys, size_t count,
                              size_t staged_bytes);

uint64_t store_reserved(const store *store);

/* Without a budget, room is set aside for all of a push's keys. This exchanges `room` for that of
 * the keys that lack a row. */
uint64_t store_recount(store_table *table, const uint64_t *keys, size_t count, uint64_t room);

/* What is left of the budget for new rows, once open snapshots have given back their copies.
 * UINT64_MAX if there is no budget, or a tier. */
uint64_t store_room(const store *store);

/* Lets the writes and reservations that follow add no more than `bytes` of new rows, which is what
 * their other copies have room for. UINT64_MAX is no limit. Returns what was left of the last. */
uint64_t store_allow(store *store, uint64_t bytes);

/* Every call reads what it needs from the tier, and waits for that. To serve others meanwhile,
 * call store_fetch() first: it starts reading the keys that are not in memory and gives a ticket,
 * 0 if there is nothing to wait for. Park the request until store_fetched(), then make the call
 * without fetching again. A fetch changes no result and reports no failure: the call will.
 * Tickets are fetched in their order. Without a tier all this costs nothing. */
uint64_t store_fetch(store_table *table, const uint64_t *keys, size_t count);
bool store_fetched(const store *store, uint64_t ticket);

/* Takes in what the store's threads have finished. Call it after store_config.wake. Other calls
 * may take it in first, so look at parked requests after each wake, whatever this one finds. */
void store_poll(store *store);

#endif
