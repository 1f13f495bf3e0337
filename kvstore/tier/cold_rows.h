/* One table's share of the disk tier. Each record lies under the hash of its key, so the tier keeps
 * the same order as the index. A record there may be stale: its row may be in memory again, or may
 * have been evicted. */
#pragma once

#include "kvstore/memory/budget.h"
#include "kvstore/table/lru.h"
#include "kvstore/tier/tier.h"

/* Starts with its first five fields set. A table has one even if its store has no tier. */
typedef struct cold_rows {
    record_set *records;
    const lru *lru; /* NULL if the table does not evict */
    budget *budget;
    tier *tier;
    uint32_t space;
    SLAB_LIST(uint64_t) deletes; /* pending, for rows that were evicted while in the tier */
} cold_rows;

/* Erases them from the tier. */
void cold_rows_free(cold_rows *cold);

static inline tier_entry cold_rows_entry(const cold_rows *cold, uint64_t hash, void *record)
{
    return (tier_entry){cold->space, (uint32_t)cold->records->record_bytes, hash, record};
}

/* Returns what stands for a key in the store's Bloom filter, which all its tables share. */
static inline uint64_t cold_rows_hash(const cold_rows *cold, uint64_t key)
{
    return hash_key(hash_key(key) + cold->space);
}

/* Both take a record that was read from the tier. */
static inline bool cold_rows_is_evicted(const cold_rows *cold, row_header *record)
{
    return cold->lru && lru_has_evicted(cold->lru, record);
}

bool cold_rows_is_current(const cold_rows *cold, row_header *record);

/* Has the record of an evicted row deleted, some time. */
void cold_rows_defer_delete(cold_rows *cold, uint64_t key);

/* Takes the next key whose record is to be deleted. Returns false if there is none. */
bool cold_rows_take_delete(cold_rows *cold, uint64_t *key);
