#include "kvstore/table/lru_queue.h"

#include "common/base/list.h"

/* No sequence has this bit. */
static const uint64_t marked = UINT64_C(1) << 63;

static lru_stamp unmarked(lru_stamp stamp)
{
    stamp.sequence &= ~marked;
    return stamp;
}

void lru_queue_clear(lru_queue *queue, account *account)
{
    slab_free(&queue->stamps.slab, account);
    *queue = (lru_queue){.evicted = queue->evicted};
}

bool lru_queue_reserve(lru_queue *queue, size_t more, account *account)
{
    __auto_type stamps = &queue->stamps;
    if (queue->live < stamps->count - stamps->count / 4) {
        size_t kept = 0;
        for (size_t i = queue->front; i < stamps->count; i++)
            if (!(stamps->items[i].sequence & marked))
                stamps->items[kept++] = stamps->items[i];
        ASSERT(kept == queue->live);
        stamps->count = kept;
        queue->front = 0;
        slab_trim(&stamps->slab, slab_list_bytes(stamps, kept + more), account);
    }
    return slab_reserve(&stamps->slab, slab_list_bytes(stamps, stamps->count + more), account);
}

/* Puts `stamp` in the place of a heap's top, which is its youngest. */
static void replace_top(lru_stamp *heap, size_t count, lru_stamp stamp)
{
    size_t place = 0;
    for (size_t child = 1; child < count; place = child, child = 2 * place + 1) {
        child += child + 1 < count && lru_is_older(heap[child], heap[child + 1]);
        if (!lru_is_older(stamp, heap[child]))
            break;
        heap[place] = heap[child];
    }
    heap[place] = stamp;
}

void lru_queue_offer(lru_queue *queue, lru_stamp stamp, size_t length)
{
    lru_stamp *heap = queue->stamps.items;
    if (queue->stamps.count == length) {
        if (lru_is_older(stamp, heap[0]))
            replace_top(heap, length, stamp);
        return;
    }
    size_t place = queue->stamps.count++;
    for (; place > 0 && lru_is_older(heap[(place - 1) / 2], stamp); place = (place - 1) / 2)
        heap[place] = heap[(place - 1) / 2];
    heap[place] = stamp;
}

void lru_queue_sort(lru_queue *queue)
{
    lru_stamp *heap = queue->stamps.items;
    ASSERT(queue->live == 0 && queue->stamps.count > 0);
    queue->live = queue->stamps.count;
    queue->least_step = heap[0].step;
    for (size_t count = queue->live - 1; count > 0; count--) {
        lru_stamp youngest = heap[0];
        replace_top(heap, count, heap[count]);
        heap[count] = youngest;
    }
}

void lru_queue_push(lru_queue *queue, lru_stamp stamp)
{
    __auto_type stamps = &queue->stamps;
    if (slab_list_bytes(stamps, stamps->count + 1) > stamps->slab.size)
        return;
    ASSERT(stamps->count == 0 || lru_is_older(unmarked(stamps->items[stamps->count - 1]), stamp));
    stamps->items[stamps->count++] = stamp;
    queue->live++;
    queue->least_step = stamp.step;
}

static void mark(lru_queue *queue, size_t place)
{
    lru_stamp *stamps = queue->stamps.items;
    ASSERT(!(stamps[place].sequence & marked));
    stamps[place].sequence |= marked;
    queue->live--;
    while (queue->front < queue->stamps.count && stamps[queue->front].sequence & marked)
        queue->front++;
}

void lru_queue_remove(lru_queue *queue, lru_stamp stamp)
{
    if (queue->live == 0 ||
        lru_is_older(unmarked(queue->stamps.items[queue->stamps.count - 1]), stamp))
        return;
    size_t place;
    list_search(&queue->stamps, place, item, lru_is_older(unmarked(*item), stamp));
    ASSERT(queue->stamps.items[place].key == stamp.key);
    mark(queue, place);
}

void lru_queue_evict(lru_queue *queue)
{
    ASSERT(queue->live > 0);
    queue->evicted = lru_queue_oldest(queue);
    mark(queue, queue->front);
}
