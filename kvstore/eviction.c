#include "kvstore/eviction.h"

#include <stdlib.h>

#include "kvstore/spill.h"
#include "kvstore/view.h"
#include "kvstore/write.h"

corf_status eviction_reserve(store_table *table, size_t more)
{
    /* Free nodes are used first, and node 0 stands for none. */
    uint64_t nodes = MAX(table->stored + more, (uint64_t)table->node_count) + 1;
    if (nodes > UINT32_MAX)
        return fail(CORF_LIMIT, "a server thread holds at most 2^32 rows of a table that evicts");
    if (!slab_reserve(&table->nodes, nodes * sizeof(node), &table->account))
        return fail_no_memory();
    return CORF_OK;
}

static void attach(store_table *table, partition *partition, uint32_t number)
{
    node *node = node_at(table, number);
    node->older = partition->newest;
    node->newer = 0;
    *(node->older ? &node_at(table, node->older)->newer : &partition->oldest) = number;
    partition->newest = number;
}

static void detach(store_table *table, partition *partition, uint32_t number)
{
    const node *node = node_at(table, number);
    *(node->older ? &node_at(table, node->older)->newer : &partition->oldest) = node->newer;
    *(node->newer ? &node_at(table, node->newer)->older : &partition->newest) = node->older;
}

static void stamp(store_table *table, row_header *header, uint64_t step, uint64_t sequence)
{
    node *node = node_at(table, node_of(table, header)->number);
    node->step = step;
    node->sequence = sequence;
    node_of(table, header)->sequence = (uint32_t)sequence;
}

static void take_free_node(store_table *table, uint32_t number)
{
    const node *node = node_at(table, number);
    *(node->older ? &node_at(table, node->older)->newer : &table->free_node) = node->newer;
    if (node->newer)
        node_at(table, node->newer)->older = node->older;
}

void eviction_link(store_table *table, partition *partition, row_header *header)
{
    uint32_t number = table->free_node;
    if (number)
        take_free_node(table, number);
    else
        number = ++table->node_count;
    node_at(table, number)->key = header->key;
    node_of(table, header)->number = number;
    attach(table, partition, number);
    stamp(table, header, partition->clock, ++partition->sequence);
}

void eviction_unlink(store_table *table, partition *partition, uint32_t number)
{
    detach(table, partition, number);
    *node_at(table, number) = (node){.newer = table->free_node};
    if (table->free_node)
        node_at(table, table->free_node)->older = number;
    table->free_node = number;
}

/* Gives a row the first free node in place of its own. Only a row in memory can be told. */
static bool move_node(store_table *table, uint32_t from)
{
    const node *moved = node_at(table, from);
    uint32_t row = index_find(&table->index, moved->key);
    if (!is_stored(table, row))
        return false;
    uint32_t to = table->free_node;
    take_free_node(table, to);
    *node_at(table, to) = *moved;
    partition *partition = write_partition(table, moved->key);
    *(moved->older ? &node_at(table, moved->older)->newer : &partition->oldest) = to;
    *(moved->newer ? &node_at(table, moved->newer)->older : &partition->newest) = to;
    node_of(table, header_at(table, row))->number = to;
    header_at(table, row)->flags |= ROW_DIRTY;
    return true;
}

void eviction_trim(store_table *table, size_t most)
{
    for (; most > 0 && table->free_node; most--, table->node_count--) {
        if (node_at(table, table->node_count)->sequence == 0)
            take_free_node(table, table->node_count);
        else if (!move_node(table, table->node_count))
            break;
    }
    slab_trim(&table->nodes, ((size_t)table->node_count + 1) * sizeof(node), &table->account);
}

void eviction_touch(store_table *table, partition *partition, row_header *header)
{
    uint32_t number = node_of(table, header)->number;
    detach(table, partition, number);
    attach(table, partition, number);
    stamp(table, header, partition->clock, ++partition->sequence);
}

bool eviction_has_dropped(const store_table *table, row_header *spilled)
{
    if (!table->evicts)
        return false;
    const row_node *tie = node_of(table, spilled);
    if (tie->number > table->node_count)
        return true;
    const node *node = node_at(table, tie->number);
    return node->sequence == 0 || node->key != spilled->key ||
           (uint32_t)node->sequence != tie->sequence;
}

static void evict_oldest(store_table *table, partition *partition)
{
    uint32_t number = partition->oldest;
    uint64_t key = node_at(table, number)->key;
    uint32_t row = index_find(&table->index, key);
    if (is_stored(table, row)) {
        table_remove_row(table, partition, row);
        return;
    }
    views_preserve_spilled(table, key);
    eviction_unlink(table, partition, number);
    table_count_row(table, key, -1);
    if (table->store->lists_removals)
        views_list_removal(table, partition, key);
    spill_doom(table, key);
}

void eviction_advance(store_table *table, partition *partition, uint64_t step)
{
    uint64_t period = table->spec.options.evict_after;
    step = MAX(step, partition->clock);
    if (period == 0) {
        partition->clock = step;
        return;
    }
    /* Sightings outlive their period by one more at most, however the clock is stepped. */
    uint64_t periods = step / period - partition->clock / period;
    for (uint64_t i = 0; i < MIN(periods, UINT64_C(2)); i++)
        sightings_age(&partition->sightings);
    partition->clock = step;
    while (partition->oldest && step - node_at(table, partition->oldest)->step > period)
        evict_oldest(table, partition);
}

uint64_t eviction_share(const store_table *table, uint32_t partition)
{
    uint64_t rows = table->spec.options.max_rows;
    uint32_t partitions = table->store->config.partitions;
    return rows == 0 ? UINT64_MAX : rows / partitions + (partition < rows % partitions);
}

void eviction_enforce_share(store_table *table, partition *partition)
{
    uint64_t share = eviction_share(table, partition->number);
    while (store_partition_rows(table, partition->number) > share)
        evict_oldest(table, partition);
}

void eviction_place(store_table *table, partition *partition, row_header *header, uint64_t step,
                    uint64_t sequence)
{
    uint64_t latest = MAX(partition->sequence, sequence);
    if (header->flags & ROW_GHOST)
        eviction_link(table, partition, header);
    stamp(table, header, step, sequence);
    partition->sequence = latest;
    partition->clock = MAX(partition->clock, step);
    partition->unordered = true;
}

static int compare_age(const void *first, const void *second)
{
    const node *a = first;
    const node *b = second;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->sequence != b->sequence)
        return a->sequence < b->sequence ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

corf_status eviction_restore_order(store_table *table, partition *partition)
{
    uint64_t rows = store_partition_rows(table, partition->number);
    if (!partition->unordered || rows == 0)
        return CORF_OK;
    /* Sorting copies keeps the comparisons in the cache. A copy's `newer` is its own number. */
    node *copies = malloc(rows * sizeof *copies);
    if (!copies)
        return fail_no_memory();
    size_t count = 0;
    for (uint32_t at = partition->oldest; at; at = node_at(table, at)->newer) {
        copies[count] = *node_at(table, at);
        copies[count++].newer = at;
    }
    qsort(copies, count, sizeof *copies, compare_age);
    partition->oldest = 0;
    partition->newest = 0;
    for (size_t i = 0; i < count; i++)
        attach(table, partition, copies[i].newer);
    partition->unordered = false;
    free(copies);
    return CORF_OK;
}
