#include "kvstore/table/partition.h"

#include "common/base/list.h"

enum { COUNTED_KEYS_PER_ROW = 4, LEAST_COUNTED_KEYS = 1024 };

void partition_map_free(partition_map *map)
{
    for (size_t i = 0; i < map->list.count; i++) {
        partition_reset(map, map->list.items[i]);
        account_free(map->account, map->list.items[i], sizeof(table_partition));
    }
    ASSERT(map->removal_count == 0);
    slab_free(&map->list.slab, map->account);
    account_free(map->account, map->places, map->count * sizeof *map->places);
}

static table_partition *add_partition(partition_map *map, uint32_t number)
{
    if (!map->places)
        map->places = account_allocate(map->account, map->count * sizeof *map->places);
    table_partition *partition = account_allocate(map->account, sizeof *partition);
    if (!map->places || !partition || !slab_list_push(&map->list, partition, map->account)) {
        account_free(map->account, partition, sizeof *partition);
        return NULL;
    }
    map->places[number] = (uint16_t)map->list.count;
    partition->number = number;
    uint64_t share = map->max_rows / map->count + (number < map->max_rows % map->count);
    partition->max_rows = map->max_rows == 0 ? UINT64_MAX : share;
    return partition;
}

table_partition *partition_stamp(partition_map *map, uint32_t number, uint32_t generation)
{
    ASSERT(number < map->count);
    table_partition *partition = partition_find(map, number);
    if (!partition)
        partition = add_partition(map, number);
    ASSERT(!partition || partition->generation <= generation);
    if (partition)
        partition->generation = map->generation = generation;
    return partition;
}

void partition_reset(partition_map *map, table_partition *partition)
{
    ASSERT(map->removal_count >= partition->removals.count);
    frequency_free(&partition->filter, map->account);
    lru_queue_clear(&partition->queue, &map->queues);
    slab_free(&partition->removals.slab, map->account);
    map->removal_count -= partition->removals.count;
    *partition = (table_partition){.number = partition->number,
                                   .generation = partition->generation,
                                   .max_rows = partition->max_rows,
                                   .unlogged_generation = partition->generation};
}

void partition_advance(table_partition *partition, uint64_t step, uint64_t period)
{
    uint64_t *clock = &partition->counters.clock;
    ASSERT(step >= *clock);
    /* A count outlives its period by one more at most, however far the clock jumps. */
    uint64_t periods = period == 0 ? 0 : step / period - *clock / period;
    for (uint64_t i = 0; i < MIN(periods, UINT64_C(2)); i++)
        frequency_age(&partition->filter);
    *clock = step;
}

/* Returns the chance that any of so many tries succeeds. It avoids pow(), whose last bits vary. */
static double chance_of_any(double chance, uint32_t tries)
{
    double total = 0;
    for (; tries > 0; tries >>= 1) {
        if (tries & 1)
            total += chance * (1 - total);
        chance += chance * (1 - chance);
    }
    return total;
}

bool partition_admits(table_partition *partition, const corf_table_options *options, uint64_t key,
                      uint32_t pushes)
{
    /* The count of draws makes each push a new chance, also within one step. */
    uint64_t draw = ++partition->counters.draws;
    if (options->admit_after == 0) {
        uint64_t bits = hash_key(hash_key(key ^ options->seed) + draw);
        return (double)(bits >> 11) * 0x1p-53 < chance_of_any(options->admit_probability, pushes);
    }
    frequency_filter *filter = &partition->filter;
    if (frequency_add(filter, hash_key(key), pushes) >= options->admit_after)
        return true;
    /* A table of bounded rows must not grow for ever by what it turns away. */
    if (filter->recent >= LEAST_COUNTED_KEYS &&
        filter->recent / COUNTED_KEYS_PER_ROW >= partition->max_rows)
        frequency_age(filter);
    return false;
}

void partition_forget_row(table_partition *partition, lru *lru, row_header *record)
{
    if (lru->records->keeps_ages)
        lru_queue_remove(&partition->queue, record_stamp(lru->records, record));
    else
        lru_remove(lru, &partition->lru, record_link(lru->records, record)->node);
}

static lru_stamp stamp_of(const lru *lru, uint32_t number)
{
    const lru_node *node = lru_node_at(lru, number);
    return (lru_stamp){node->step, node->sequence, node->key};
}

lru_stamp partition_oldest(const table_partition *partition, const lru *lru)
{
    ASSERT(partition->queue.live > 0 || partition->lru.oldest);
    return lru->records->keeps_ages ? lru_queue_oldest(&partition->queue)
                                    : stamp_of(lru, partition->lru.oldest);
}

lru_stamp row_stamp(const lru *lru, row_header *record)
{
    return lru->records->keeps_ages ? record_stamp(lru->records, record)
                                    : stamp_of(lru, record_link(lru->records, record)->node);
}

void partition_load_counters(table_partition *partition, partition_counters counters)
{
    partition_counters *own = &partition->counters;
    own->clock = MAX(own->clock, counters.clock);
    own->draws = MAX(own->draws, counters.draws);
    own->sequence = MAX(own->sequence, counters.sequence);
}

void partition_load_row(partition_map *map, lru *lru, row_header *record, row_age age)
{
    table_partition *partition = partition_for_key(map, record->key);
    partition_load_counters(partition,
                            (partition_counters){.clock = age.step, .sequence = age.sequence});
    if (lru->records->keeps_ages) {
        *record_age(lru->records, record) = age;
        lru_queue_clear(&partition->queue, &map->queues);
    } else {
        lru_touch(lru, &partition->lru, record, age.step, age.sequence);
        partition->is_unsorted = true;
    }
}

corf_status partition_sort(table_partition *partition, lru *lru)
{
    if (partition->is_unsorted)
        TRY(lru_sort(lru, &partition->lru, records_in_partition(lru->records, partition->number)));
    partition->is_unsorted = false;
    return CORF_OK;
}

void partition_log_removal(partition_map *map, table_partition *partition, uint64_t key,
                           uint64_t limit)
{
    logged_removal removal = {key, partition->generation};
    if (partition->unlogged_generation != partition->generation && map->removal_count < limit &&
        slab_list_push(&partition->removals, removal, map->account))
        map->removal_count++;
    else
        partition->unlogged_generation = partition->generation;
}

void partition_map_forget_removals(partition_map *map, uint32_t generation)
{
    for (size_t i = 0; map->removal_count > 0 && i < map->list.count; i++) {
        table_partition *partition = map->list.items[i];
        size_t old = 0;
        while (old < partition->removals.count &&
               partition->removals.items[old].generation <= generation)
            old++;
        list_remove(&partition->removals, 0, old);
        map->removal_count -= old;
        if (partition->removals.count == 0)
            slab_free(&partition->removals.slab, map->account);
    }
}
