#include "kvstore/eviction.h"

#include "common/base/list.h"
#include "kvstore/access.h"
#include "kvstore/tier/walk.h"

enum {
    QUEUE_SHARE = 5,      /* the queues of all partitions are filled to this part of the budget */
    ONE_QUEUE_SHARE = 16, /* and one to this at most, since no row can spill while it is filled */
    LEAST_QUEUED = 16,
};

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
    size_t length = (size_t)((double)rows_of(table, partition) * share * factor);
    size_t most = table->store->budget.limit / ONE_QUEUE_SHARE / sizeof(lru_stamp);
    return MIN(length, most) + LEAST_QUEUED;
}

typedef struct queue_refill {
    const record_set *records;
    lru_queue *queue;
    size_t length;
} queue_refill;

static void offer_row(void *context, row_header *record)
{
    const queue_refill *job = context;
    lru_queue_offer(job->queue, record_stamp(job->records, record), job->length);
}

static corf_status offer_rows(store_table *table, uint32_t number, queue_refill *job)
{
    hash_range whole = partition_range(number, table->partitions.count);
    for (hash_range part = whole;; part = (hash_range){part.last + 1, whole.last}) {
        TRY(walk_visit(&table->cold, &part, WALK_LONG, offer_row, job));
        if (part.last == whole.last)
            return CORF_OK;
    }
}

/* Reads the partition, and queues at least `least` of its rows, or all. A failure leaves the queue
 * empty. */
static corf_status refill(store_table *table, table_partition *partition, size_t least)
{
    size_t length = queue_length(table, partition, queued_share(table->store)) + least;
    queue_refill job = {&table->records, &partition->queue, MIN(length, rows_of(table, partition))};
    if (job.length == 0)
        return CORF_OK;
    account *account = &table->partitions.queues;
    lru_queue_clear(job.queue, account);
    if (!lru_queue_reserve(job.queue, job.length, account))
        return fail_no_memory();
    corf_status status = offer_rows(table, partition->number, &job);
    if (status == CORF_OK)
        lru_queue_sort(job.queue);
    else
        lru_queue_clear(job.queue, account);
    ASSERT(status != CORF_OK || job.queue->live == job.length);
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
