/* What a table keeps for each partition beside its rows: the state of admission and eviction, and a
 * log of removed keys for delta snapshots. A partition's record is made when it is first needed,
 * which in most tables is never. */
#pragma once

#include "kvstore/memory/frequency_filter.h"
#include "kvstore/table/lru.h"
#include "kvstore/table/lru_queue.h"

/* A snapshot stores this as it is. */
typedef struct partition_counters {
    uint64_t clock;    /* the latest global step that the partition has been told */
    uint64_t draws;    /* the pushes that admission has judged */
    uint64_t sequence; /* of its last write, in a table that evicts */
} partition_counters;

typedef struct logged_removal {
    uint64_t key;
    uint32_t generation;
} logged_removal;

typedef struct table_partition {
    uint32_t number;
    uint32_t generation; /* of its last change */
    uint64_t max_rows;   /* its share of the table's, or UINT64_MAX */
    partition_counters counters;
    frequency_filter filter;
    lru_list lru;         /* the order of eviction without a tier */
    lru_queue queue;      /* and with one */
    size_t expected_keys; /* belongs to evict_prepare() */
    bool is_unsorted;     /* rows have been loaded, and `lru` has yet to be sorted */
    SLAB_LIST(logged_removal) removals;
    uint32_t unlogged_generation; /* the last in which a removal was left out of that log */
    uint64_t purge_cursor;        /* the hash at which store_purge() goes on, or 0 */
} table_partition;

/* Starts with its accounts, `count` and `max_rows` set. */
typedef struct partition_map {
    account *account;
    account queues;      /* of that account: the partitions' LRU queues */
    uint32_t count;      /* the partitions of the job */
    uint32_t generation; /* of the last change to any of them */
    uint64_t max_rows;   /* of the table; 0: any number */
    uint16_t *places;    /* by partition: 1 + where it is in `list`, or 0 */
    SLAB_LIST(table_partition *) list;
    size_t removal_count; /* in all the logs */
} partition_map;

/* A mask has a flag for each partition of the job. NULL means all of them. */
static inline bool mask_has(const bool *mask, uint32_t partition)
{
    return !mask || mask[partition];
}

void partition_map_free(partition_map *map);

/* These return NULL if the partition has no record. */
static inline table_partition *partition_find(const partition_map *map, uint32_t number)
{
    return map->places && map->places[number] ? map->list.items[map->places[number] - 1] : NULL;
}

static inline table_partition *partition_for_key(const partition_map *map, uint64_t key)
{
    return map->places ? partition_find(map, partition_of_key(key, map->count)) : NULL;
}

/* Finds or makes the record, and stamps it as changed. Returns NULL for lack of memory. */
table_partition *partition_stamp(partition_map *map, uint32_t number, uint32_t generation);

/* Makes a partition that has no rows as good as new. A later delta will clear it. */
void partition_reset(partition_map *map, table_partition *partition);

/* Moves the clock on to `step`. The filter ages once every `period` steps, unless that is 0. */
void partition_advance(table_partition *partition, uint64_t step, uint64_t period);

/* Feature admission: whether pushes to a key with no row create one, by their count or by chance.
 * The filter must have room for the key. The outcome depends only on the partition's own writes, so
 * every replica decides alike. */
bool partition_admits(table_partition *partition, const corf_table_options *options, uint64_t key,
                      uint32_t pushes);

/* These four keep the order of eviction, in the list or the queue. The first makes a row the most
 * recently written. A placeholder must then be stored. */
static inline void partition_touch(table_partition *partition, lru *lru, row_header *record)
{
    partition_counters *counters = &partition->counters;
    if (!lru->records->keeps_ages) {
        lru_touch(lru, &partition->lru, record, counters->clock, ++counters->sequence);
        return;
    }
    bool is_complete =
        partition->queue.live == records_in_partition(lru->records, partition->number);
    if (!(record->flags & ROW_PLACEHOLDER))
        lru_queue_remove(&partition->queue, record_stamp(lru->records, record));
    *record_age(lru->records, record) = (row_age){counters->clock, ++counters->sequence};
    if (is_complete)
        lru_queue_push(&partition->queue, record_stamp(lru->records, record));
}

void partition_forget_row(table_partition *partition, lru *lru, row_header *record);

/* The list or the queue must not be empty. */
lru_stamp partition_oldest(const table_partition *partition, const lru *lru);

lru_stamp row_stamp(const lru *lru, row_header *record);

/* A load calls these. The first raises each counter to that of a snapshot. The second gives a row
 * the stamps that it had, and the third then puts the rows in the order of those. */
void partition_load_counters(table_partition *partition, partition_counters counters);
void partition_load_row(partition_map *map, lru *lru, row_header *record, row_age age);
corf_status partition_sort(table_partition *partition, lru *lru);

/* Logs a removal in the partition's generation. If the logs already have `limit` removals, or
 * memory is out, a later delta will have the whole partition instead. */
void partition_log_removal(partition_map *map, table_partition *partition, uint64_t key,
                           uint64_t limit);

/* Forgets the removals up to the end of `generation`. */
void partition_map_forget_removals(partition_map *map, uint32_t generation);

/* Records how far a purge has come. Its removals are not logged. */
static inline void partition_note_purge(table_partition *partition, uint64_t cursor)
{
    partition->unlogged_generation = partition->generation;
    partition->purge_cursor = cursor;
}
