#include "kvstore/eviction.h"

#include "common/base/list.h"
#include "kvstore/access.h"
#include "kvstore/tier/walk.h"

/* The queues of all partitions are filled to take this part of the budget. */
enum { QUEUE_SHARE = 5, LEAST_QUEUED = 16 };

static uint64_t rows_of(const store_table *table, const table_partition *partition)
{
    return records_in_partition(&table->records, partition->number);
}

/* Returns the part of their rows that the queues of a store have room for. */
static double queued_share(const store *store)
{
    double rows = 1;
    EACH (table, &store->tables)
        rows += (*table)->evicts ? (double)(*table)->records.stored : 0;
    return (double)store->budget.limit / QUEUE_SHARE / sizeof(lru_stamp) / rows;
}

/* Returns the length to which a queue is filled. It varies by chance, so that the partitions are
 * not all read at the same time. */
static size_t queue_length(const store_table *table, const table_partition *partition, double share)
{
    uint64_t chance = hash_key(partition->number + hash_key(partition->queue.evicted.sequence + 1));
    double factor = 0.5 + (double)(chance >> 11) * 0x1p-53;
    return (size_t)((double)rows_of(table, partition) * share * factor) + LEAST_QUEUED;
}

/* The oldest of the rows that have been offered, among at most as many others. */
typedef struct oldest_rows {
    const record_set *records;
    lru_stamp *stamps;
    size_t count, wanted;
    bool is_cut; /* no row younger than the last wanted one is needed */
} oldest_rows;

static int compare_stamps(const void *first, const void *second)
{
    const lru_stamp *a = first;
    const lru_stamp *b = second;
    return lru_is_older(*b, *a) - lru_is_older(*a, *b);
}

static void keep_oldest(oldest_rows *oldest)
{
    qsort(oldest->stamps, oldest->count, sizeof *oldest->stamps, compare_stamps);
    oldest->count = MIN(oldest->count, oldest->wanted);
    oldest->is_cut = true;
}

static void offer_row(void *context, row_header *record)
{
    oldest_rows *oldest = context;
    lru_stamp stamp = record_stamp(oldest->records, record);
    if (oldest->is_cut && lru_is_older(oldest->stamps[oldest->wanted - 1], stamp))
        return;
    oldest->stamps[oldest->count++] = stamp;
    if (oldest->count == 2 * oldest->wanted)
        keep_oldest(oldest);
}

static corf_status find_oldest(store_table *table, uint32_t number, oldest_rows *oldest)
{
    hash_range whole = partition_range(number, table->partitions.count);
    for (hash_range part = whole;; part = (hash_range){part.last + 1, whole.last}) {
        TRY(walk_visit(&table->cold, &part, WALK_LONG, offer_row, oldest));
        if (part.last == whole.last)
            break;
    }
    keep_oldest(oldest);
    return CORF_OK;
}

/* Reads the partition, and queues at least `least` of its rows, or all. */
static corf_status refill(store_table *table, table_partition *partition, size_t least)
{
    size_t wanted = queue_length(table, partition, queued_share(table->store)) + least;
    oldest_rows oldest = {&table->records, .wanted = MIN(wanted, rows_of(table, partition))};
    if (oldest.wanted == 0)
        return CORF_OK;
    oldest.stamps = malloc(2 * oldest.wanted * sizeof *oldest.stamps);
    corf_status status =
        oldest.stamps ? find_oldest(table, partition->number, &oldest) : fail_no_memory();
    if (status == CORF_OK) {
        ASSERT(oldest.count == oldest.wanted);
        lru_queue_clear(&partition->queue, &table->partitions.queues);
        if (!lru_queue_reserve(&partition->queue, oldest.count, &table->partitions.queues))
            status = fail_no_memory();
    }
    for (size_t i = 0; status == CORF_OK && i < oldest.count; i++)
        lru_queue_push(&partition->queue, oldest.stamps[i]);
    free(oldest.stamps);
    return status;
}

static void evict_oldest(store_table *table, table_partition *partition)
{
    uint64_t key = partition_oldest(partition, &table->lru).key;
    uint32_t row = index_find(&table->records.index, key);
    if (row_is_stored(&table->records, row))
        remove_row(table, partition, row);
    else
        evict_spilled_row(table, partition);
}

corf_status evict_by_age(store_table *table, table_partition *partition, uint64_t step)
{
    ASSERT(table->evicts && partition->generation == table->store->snapshots.generation);
    uint64_t lifetime = table->spec.options.evict_after;
    partition_advance(partition, step, lifetime);
    while (lifetime != 0 && rows_of(table, partition) > 0) {
        if (table->records.keeps_ages && partition->queue.live == 0) {
            if (step - partition->queue.least_step <= lifetime)
                break;
            TRY(refill(table, partition, 0));
        }
        if (step - partition_oldest(partition, &table->lru).step <= lifetime)
            break;
        evict_oldest(table, partition);
    }
    return CORF_OK;
}

void evict_by_count(store_table *table, table_partition *partition)
{
    while (rows_of(table, partition) > partition->max_rows)
        evict_oldest(table, partition);
}

/* Each key of a write takes at most one row out of the queue, by writing it or by evicting it. A
 * complete queue never runs out, if it has room for the keys. It is kept complete while it is
 * short, so that a table which grows needs no reading for its first evictions. */
static corf_status prepare_queue(store_table *table, table_partition *partition, size_t keys,
                                 double share)
{
    lru_queue *queue = &partition->queue;
    uint64_t rows = rows_of(table, partition);
    bool may_evict = rows + keys > partition->max_rows;
    if (may_evict && queue->live < MIN(keys, rows))
        TRY(refill(table, partition, keys));
    bool stays_complete =
        queue->live == rows && (rows < keys || rows < queue_length(table, partition, share));
    if (!lru_queue_reserve(queue, stays_complete ? keys : 0, &table->partitions.queues))
        return fail_no_memory();
    return CORF_OK;
}

corf_status evict_prepare(store_table *table, const uint64_t *keys, size_t count, uint64_t step)
{
    if (!table->records.keeps_ages)
        return CORF_OK;
    for (size_t i = 0; i < count; i++)
        partition_for_key(&table->partitions, keys[i])->expected_keys++;
    double share = queued_share(table->store);
    corf_status status = CORF_OK;
    for (size_t i = 0; i < count; i++) {
        table_partition *partition = partition_for_key(&table->partitions, keys[i]);
        size_t expected = partition->expected_keys;
        partition->expected_keys = 0;
        if (expected > 0 && status == CORF_OK)
            status = evict_by_age(table, partition, MAX(step, partition->counters.clock));
        if (expected > 0 && status == CORF_OK)
            status = prepare_queue(table, partition, expected, share);
    }
    return status;
}

corf_status evict_after_load(store_table *table, table_partition *partition)
{
    TRY(partition_sort(partition, &table->lru));
    TRY(evict_by_age(table, partition, partition->counters.clock));
    while (table->records.keeps_ages && partition->max_rows != UINT64_MAX) {
        if (partition->queue.live == 0)
            TRY(refill(table, partition, 0));
        if (rows_of(table, partition) <= partition->max_rows)
            break;
        evict_oldest(table, partition);
    }
    evict_by_count(table, partition);
    return CORF_OK;
}
