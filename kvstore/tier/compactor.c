#include "kvstore/tier/compactor.h"

#include "common/base/list.h"

/* In times a table's rows: what the pace aims at, and what calls for a whole lap at once. */
static const double disk_target = 2.25;
static const double disk_limit = 2.35;

enum {
    FASTEST_PACE = 8, /* rows compacted for each that dies */
    BEHIND_AT = 3,    /* a debt of so many compactions */
    MOST_BEFORE_WRITE = 4,
    LEAST_LOG_SHARE =
        16,             /* the logs' indexes get this part of the budget, whatever the rest take */
    CROWDED_SHARE = 32, /* and may exceed their room by this part */
    FILTER_SHARE = 8,
    LEAST_FILTER_BITS = 2,
    MOST_FILTER_BITS = 10,
    AHEAD = 16,
};

/* One without a table only has the tier reclaim its garbage. */
typedef struct compaction {
    work_item item;
    tier *tier;
    cold_rows *cold;
    range_read read;
    size_t filter_bits;
    extent result;
    failure failure;
    uint32_t partitions, first_partition;
    size_t evicted_count; /* 0 unless the table evicts */
    lru_stamp evicted[];  /* as each partition of the range had it */
} compaction;

/* ---- On the compactor's thread ---- */

static void drop_evicted(compaction *job)
{
    range_read *read = &job->read;
    hashed_item *order = read->transfer->order;
    size_t kept = 0;
    for (size_t i = 0; i < read->count; i++) {
        uint32_t partition = partition_of_hash(order[i].hash, job->partitions);
        if (lru_is_older(job->evicted[partition - job->first_partition],
                         record_stamp(job->cold->records, range_read_record(read, i))))
            order[kept++] = order[i];
    }
    read->count = kept;
}

static corf_status rewrite(compaction *job)
{
    TRY(range_read_run(&job->read));
    if (job->evicted_count > 0)
        drop_evicted(job);
    const tier_transfer *transfer = job->read.transfer;
    job->result.range = job->read.range;
    return extent_write(&transfer->format, transfer->records, transfer->order, job->read.count,
                        job->filter_bits, &job->result);
}

void compactor_run(void *context, work_item *item)
{
    (void)context;
    compaction *job = (compaction *)item;
    if (job->tier->has_garbage)
        job->tier->reclaim(job->tier);
    corf_status status = job->cold ? rewrite(job) : CORF_OK;
    if (status != CORF_OK)
        failure_keep(&job->failure, status);
}

/* ---- The pace ---- */

/* The sorted rows count as the whole table even if they are not yet, since a lap makes them so. */
static double room_on_disk(const cold_rows *cold, double times)
{
    uint64_t stored = cold->records->stored;
    return times * (double)stored -
           (double)(MAX(cold->disk->sorted.rows, stored) + cold->disk->log.rows);
}

/* Returns how many rows to compact for each that dies. A run is erased one lap after its birth,
 * and until then the log may grow by the room that there is and that older runs will have left. */
static double find_pace(const cold_rows *cold)
{
    double lap = (double)cold->records->stored;
    double room = room_on_disk(cold, disk_target);
    double pace = 0;
    EACH (run, &cold->disk->log.runs) {
        double distance = lap - (double)(cold->disk->compaction.rows - run->birth);
        distance = MAX(distance, lap / 64);
        if (distance >= FASTEST_PACE * room)
            return FASTEST_PACE;
        pace = MAX(pace, distance / room);
        room += run->pages.rows;
    }
    return pace;
}

static void charge_for_garbage(cold_rows *cold)
{
    compaction_progress *progress = &cold->disk->compaction;
    if (room_on_disk(cold, disk_limit) < 0) {
        progress->until_laps = progress->laps + 1;
        progress->until_cursor = progress->cursor;
    } else {
        progress->debt += (uint64_t)((double)cold->disk->garbage * find_pace(cold));
    }
    progress->debt = MIN(progress->debt, cold->records->stored);
    cold->disk->garbage = 0;
}

static compaction_need need_of(cold_rows *cold)
{
    if (cold->disk->garbage > 0)
        charge_for_garbage(cold);
    const compaction_progress *progress = &cold->disk->compaction;
    bool owes_lap = progress->laps != progress->until_laps
                        ? progress->laps < progress->until_laps
                        : progress->cursor < progress->until_cursor;
    size_t rows = range_read_capacity(cold);
    if ((owes_lap && room_on_disk(cold, disk_limit) < 0) || progress->debt > BEHIND_AT * rows)
        return COMPACTION_BEHIND;
    bool is_due = progress->debt > 0 && progress->debt >= MIN(rows, cold->records->stored);
    return is_due ? COMPACTION_DUE : COMPACTION_NONE;
}

/* The indexes leave a quarter of the budget to the rows, however much staged pushes and
 * snapshots take. */
static compaction_need need_of_memory(const budget *budget, uint64_t logs, uint64_t others)
{
    uint64_t shared = budget->limit - budget->limit / 4;
    uint64_t held = budget->reserved.bytes + budget->backlogs.bytes + budget->changes.bytes;
    uint64_t room = MIN(budget->limit / 2, shared - MIN(held, shared));
    room = MAX(room - MIN(others, room), budget->limit / LEAST_LOG_SHARE);
    if (logs > room + budget->limit / CROWDED_SHARE)
        return COMPACTION_CROWDED;
    return logs > room ? COMPACTION_DUE : COMPACTION_NONE;
}

static void consider(compactor *self, cold_rows *cold, compaction_need need)
{
    if (need > self->need) {
        self->need = need;
        self->next = cold;
    }
}

void compactor_review(compactor *self)
{
    const budget *budget = self->context->budget;
    uint64_t rows = 1, logs = 0, others = 0;
    cold_rows *largest = NULL;
    self->context->has_news = false;
    self->need = COMPACTION_NONE;
    for (size_t i = 0; i < self->tables->count; i++) {
        cold_rows *cold = self->tables->items[(self->turn + i) % self->tables->count];
        rows += cold->records->stored;
        others += cold->partitions->queues.bytes;
        if (!cold->disk)
            continue;
        consider(self, cold, need_of(cold));
        others += cold->disk->sorted.account.bytes;
        *(cold->disk->log.entries.count > 0 ? &logs : &others) += cold->disk->log.account.bytes;
        if (cold->disk->log.entries.count > (largest ? largest->disk->log.entries.count : 0))
            largest = cold;
    }
    if (largest)
        consider(self, largest, need_of_memory(budget, logs, others));
    size_t bits = MIN(budget->limit / FILTER_SHARE * 8 / rows, (uint64_t)MOST_FILTER_BITS);
    self->filter_bits = bits >= LEAST_FILTER_BITS ? bits : 0;
}

void compactor_note_write(compactor *self)
{
    self->since_write = 0;
    self->failure.status = CORF_OK;
    compactor_review(self);
}

bool compactor_holds_writes(const compactor *self)
{
    return self->failure.status == CORF_OK &&
           (self->need == COMPACTION_CROWDED ||
            (self->need == COMPACTION_BEHIND && self->since_write < MOST_BEFORE_WRITE));
}

/* ---- Starting and installing ---- */

static compaction *new_job(const compactor *self, cold_rows *cold, const range_read *read)
{
    uint32_t partitions = cold ? cold->partitions->count : 1;
    uint32_t first = partition_of_hash(read->range.first, partitions);
    size_t count = cold && cold->records->keeps_ages
                       ? partition_of_hash(read->range.last, partitions) - first + 1
                       : 0;
    compaction *job = malloc(sizeof *job + count * sizeof *job->evicted);
    if (!job)
        return NULL;
    *job = (compaction){.tier = self->context->tier,
                        .cold = cold,
                        .read = *read,
                        .filter_bits = self->filter_bits,
                        .partitions = partitions,
                        .first_partition = first,
                        .evicted_count = count};
    for (uint32_t i = 0; i < count; i++) {
        const table_partition *partition = partition_find(cold->partitions, first + i);
        job->evicted[i] = partition ? partition->queue.evicted : (lru_stamp){0};
    }
    return job;
}

/* `cold` may be NULL. */
static corf_status start(compactor *self, cold_rows *cold)
{
    range_read read = {0};
    corf_status status = CORF_OK;
    if (cold)
        status = range_read_plan(cold, (hash_range){cold->disk->compaction.cursor, UINT64_MAX},
                                 range_read_capacity(cold), &read);
    self->running = status == CORF_OK ? new_job(self, cold, &read) : NULL;
    if (!self->running) {
        range_read_free(&read);
        return fail_no_memory();
    }
    if (cold) {
        cold->disk->compaction.is_running = true;
        self->since_write++;
        self->turn++;
    }
    work_queue_submit(self->queue, &self->running->item);
    return CORF_OK;
}

static corf_status install(cold_rows *cold, compaction *job)
{
    const range_read *read = &job->read;
    TRY(failure_raise(&job->failure));
    TRY(sorted_rows_replace(&cold->disk->sorted, &job->result));
    for (size_t i = 0; i < read->entry_count; i++) {
        if (i + AHEAD < read->entry_count)
            index_prefetch(&cold->disk->log.index, read->entries[i + AHEAD].key);
        if (i + AHEAD / 2 < read->entry_count)
            index_prefetch_rows(&cold->disk->log.index, read->entries[i + AHEAD / 2].key);
        row_log_forget(&cold->disk->log, read->entries[i]);
    }
    compaction_progress *progress = &cold->disk->compaction;
    progress->cursor = read->range.last + 1;
    progress->laps += progress->cursor == 0;
    progress->rows += read->count;
    /* A lap pays for all, even if many of the table's rows are only in memory. */
    bool is_lap = read->range.first == 0 && progress->cursor == 0;
    progress->debt -= is_lap ? progress->debt : MIN(progress->debt, read->count + 1);
    return CORF_OK;
}

static void free_job(compactor *self)
{
    compaction *job = self->running;
    if (job->cold)
        extent_erase(&job->cold->disk->format, &job->result);
    range_read_free(&job->read);
    free(job);
    self->running = NULL;
}

static void finish(compactor *self)
{
    cold_rows *cold = self->running->cold;
    corf_status status = cold ? install(cold, self->running) : CORF_OK;
    if (status != CORF_OK)
        failure_keep(&self->failure, status);
    free_job(self);
    if (cold) {
        cold->disk->compaction.is_running = false;
        cold_rows_trim(cold);
        compactor_review(self);
    }
}

void compactor_poll(compactor *self, bool wait)
{
    if (self->running && work_queue_collect(self->queue, wait))
        finish(self);
    if (self->context->has_news)
        compactor_review(self);
    bool is_due = self->need != COMPACTION_NONE && self->failure.status == CORF_OK;
    if (self->running || !(is_due || self->context->tier->has_garbage))
        return;
    corf_status status = start(self, is_due ? self->next : NULL);
    if (status != CORF_OK)
        failure_keep(&self->failure, status);
}

void compactor_stop(compactor *self)
{
    if (self->running && work_queue_collect(self->queue, true))
        free_job(self);
}
