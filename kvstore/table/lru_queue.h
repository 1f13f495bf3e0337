/* The order of eviction in a store with a tier, where a node for every row would not fit in memory.
 * Each record carries the stamp of its last write, and a partition keeps a sorted queue of only its
 * oldest rows. When that runs out, kvstore/eviction.c refills it by reading the partition.
 *
 * Rows are evicted in the order of their stamps, so the last evicted stamp says of any record on
 * disk whether its row is gone. */
#pragma once

#include "kvstore/table/records.h"

/* Sequences start at 1, so a stamp of all zeros is older than any row's. Only rows that were loaded
 * from different partitions need the key to tell them apart. */
typedef struct lru_stamp {
    uint64_t step, sequence, key;
} lru_stamp;

static inline bool lru_is_older(lru_stamp a, lru_stamp b)
{
    if (a.step != b.step)
        return a.step < b.step;
    return a.sequence != b.sequence ? a.sequence < b.sequence : a.key < b.key;
}

static inline lru_stamp record_stamp(const record_set *records, row_header *record)
{
    const row_age *age = record_age(records, record);
    return (lru_stamp){age->step, age->sequence, record->key};
}

/* Starts as all zeros. */
typedef struct lru_queue {
    SLAB_LIST(lru_stamp) stamps; /* ascending; those of rows that were written again are marked */
    size_t front;                /* the first that is not marked */
    size_t live;                 /* how many are not. If that is all rows, the queue is complete */
    uint64_t least_step;         /* no row that it lacks has an earlier one */
    lru_stamp evicted;
} lru_queue;

/* Forgets all the queued rows, but not what was evicted. */
void lru_queue_clear(lru_queue *queue, account *account);

/* Makes sure that `more` stamps can be pushed, and gives back the memory of marked ones. */
bool lru_queue_reserve(lru_queue *queue, size_t more, account *account);

/* These refill a queue that has been cleared and has room for `length` stamps. Offer every row, of
 * which it keeps the oldest in a heap, and then sort it or clear it. They need no other memory. */
void lru_queue_offer(lru_queue *queue, lru_stamp stamp, size_t length);
void lru_queue_sort(lru_queue *queue);

/* Adds the stamp of the oldest row that the queue lacks, if there is room. */
void lru_queue_push(lru_queue *queue, lru_stamp stamp);

/* Takes a row out, if it is in. */
void lru_queue_remove(lru_queue *queue, lru_stamp stamp);

/* The queue must not be empty. */
static inline lru_stamp lru_queue_oldest(const lru_queue *queue)
{
    return queue->stamps.items[queue->front];
}

/* Takes the oldest row out, as evicted. */
void lru_queue_evict(lru_queue *queue);
