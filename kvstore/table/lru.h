/* The order of eviction in a table that evicts: an LRU list for each partition, from the row that
 * was written longest ago to the one written last. Reads do not count, since replicas do not see
 * them. All the lists share one array of nodes. A store with a tier has lru_queue.h instead. */
#pragma once

#include "kvstore/table/records.h"

typedef struct lru_node {
    uint64_t key;
    uint64_t step;     /* its partition's clock at the row's last write */
    uint64_t sequence; /* from 1, in the order of its partition's writes; 0 in a free node */
    uint32_t older, newer;
} lru_node;

/* Node 0 stands for none, so a list starts as all zeros. */
typedef struct lru_list {
    uint32_t oldest, newest;
} lru_list;

/* Starts as {.records = ...}. */
typedef struct lru {
    record_set *records;
    slab nodes;
    uint32_t count; /* the number of the last node */
    lru_list free;
} lru;

static inline lru_node *lru_node_at(const lru *lru, uint32_t number)
{
    return (lru_node *)lru->nodes.bytes + number;
}

void lru_free(lru *lru);

/* Makes sure that `more` new rows can be touched. */
corf_status lru_reserve(lru *lru, size_t more);

/* Makes a row the newest of its list. A placeholder is added to it, and must then be stored. */
void lru_touch(lru *lru, lru_list *list, row_header *record, uint64_t step, uint64_t sequence);

void lru_remove(lru *lru, lru_list *list, uint32_t number);

/* Sorts a list of `length` nodes by their steps and sequences, after a load. */
corf_status lru_sort(lru *lru, lru_list *list, size_t length);

/* Shortens the array by one node, by moving the last into a free place unless it is free itself.
 * Some node must be free. `list` is that of the partition of the last node's key. */
void lru_release_last(lru *lru, lru_list *list);

/* Gives back the memory of released nodes. */
void lru_trim(lru *lru);
