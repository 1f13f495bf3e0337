#include "kvstore/table/lru.h"

void lru_free(lru *lru)
{
    slab_free(&lru->nodes, lru->records->account);
}

corf_status lru_reserve(lru *lru, size_t more)
{
    /* Free nodes are used first, and node 0 is never used. */
    uint64_t nodes = MAX(lru->records->stored + more, (uint64_t)lru->count) + 1;
    if (nodes > UINT32_MAX)
        return fail(CORF_LIMIT, "a server thread holds at most 2^32 rows of a table that evicts");
    if (!slab_reserve(&lru->nodes, nodes * sizeof(lru_node), lru->records->account))
        return fail_no_memory();
    return CORF_OK;
}

static void append(lru *lru, lru_list *list, uint32_t number)
{
    lru_node *node = lru_node_at(lru, number);
    node->older = list->newest;
    node->newer = 0;
    *(node->older ? &lru_node_at(lru, node->older)->newer : &list->oldest) = number;
    list->newest = number;
}

/* Points the node's older neighbour at `newer`, and its newer neighbour at `older`. */
static inline void relink(lru *lru, lru_list *list, const lru_node *node, uint32_t newer,
                          uint32_t older)
{
    *(node->older ? &lru_node_at(lru, node->older)->newer : &list->oldest) = newer;
    *(node->newer ? &lru_node_at(lru, node->newer)->older : &list->newest) = older;
}

static inline uint32_t detach(lru *lru, lru_list *list, uint32_t number)
{
    const lru_node *node = lru_node_at(lru, number);
    relink(lru, list, node, node->newer, node->older);
    return number;
}

void lru_touch(lru *lru, lru_list *list, row_header *record, uint64_t step, uint64_t sequence)
{
    lru_link *link = record_link(lru->records, record);
    uint32_t number;
    if (!(record->flags & ROW_PLACEHOLDER))
        number = detach(lru, list, link->node);
    else
        number = lru->free.newest ? detach(lru, &lru->free, lru->free.newest) : ++lru->count;
    *lru_node_at(lru, number) = (lru_node){.key = record->key, .step = step, .sequence = sequence};
    *link = (lru_link){number};
    append(lru, list, number);
}

void lru_remove(lru *lru, lru_list *list, uint32_t number)
{
    detach(lru, list, number);
    lru_node_at(lru, number)->sequence = 0;
    append(lru, &lru->free, number);
}

static int compare_age(const void *first, const void *second)
{
    const lru_node *a = first;
    const lru_node *b = second;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->sequence != b->sequence)
        return a->sequence < b->sequence ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

corf_status lru_sort(lru *lru, lru_list *list, size_t length)
{
    if (length == 0)
        return CORF_OK;
    /* Sorting copies keeps the comparisons in the cache. A copy's `newer` is its own number. */
    lru_node *copies = malloc(length * sizeof *copies);
    if (!copies)
        return fail_no_memory();
    size_t count = 0;
    for (uint32_t number = list->oldest; number; number = lru_node_at(lru, number)->newer) {
        copies[count] = *lru_node_at(lru, number);
        copies[count++].newer = number;
    }
    ASSERT(count == length);
    qsort(copies, count, sizeof *copies, compare_age);
    *list = (lru_list){0};
    for (size_t i = 0; i < count; i++)
        append(lru, list, copies[i].newer);
    free(copies);
    return CORF_OK;
}

void lru_release_last(lru *lru, lru_list *list)
{
    const lru_node *last = lru_node_at(lru, lru->count);
    if (last->sequence == 0) {
        detach(lru, &lru->free, lru->count--);
        return;
    }
    uint32_t row = index_find(&lru->records->index, last->key);
    ASSERT(row_is_stored(lru->records, row));
    uint32_t number = detach(lru, &lru->free, lru->free.newest);
    *lru_node_at(lru, number) = *last;
    relink(lru, list, last, number, number);
    record_link(lru->records, record_at(lru->records, row))->node = number;
    lru->count--;
}

void lru_trim(lru *lru)
{
    ASSERT(lru->count >= lru->records->stored);
    size_t size = ((size_t)lru->count + 1) * sizeof(lru_node);
    slab_trim(&lru->nodes, size, lru->records->account);
}
