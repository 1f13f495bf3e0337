/* Telling the coordinator how the shard stands. A list that there is no memory for is left out;
 * the next report will have it. */
#include "server/history.h"
#include "server/state.h"

static const nanoseconds report_anyway = SECOND;

/* While a learner or a handover waits for this shard's word. */
static const nanoseconds report_eagerly = 50 * MILLISECOND;

static void add_census(const shard *self, arena *memory, Wire__Report *report)
{
    size_t count = self->tables.count;
    uint64_t *usage = arena_allocate(memory, 2 * count * sizeof *usage);
    if (usage == NULL)
        return;
    report->n_rows = report->n_bytes = count;
    report->rows = usage;
    report->bytes = usage + count;
    for (size_t i = 0; i < count; i++) {
        const store_table *rows = self->tables.items[i]->rows;
        report->bytes[i] = store_bytes(rows);
        report->rows[i] = 0;
        for (uint32_t partition = 0; partition < self->partitions; partition++)
            report->rows[i] += self->heads[partition] ? store_partition_rows(rows, partition) : 0;
    }
}

/* Returns whether the coordinator is waiting for any partition. */
static bool add_chains(shard *self, arena *memory, Wire__Report *report)
{
    uint32_t *lists = arena_allocate(memory, sizeof *lists * 3 * self->partitions);
    if (lists == NULL)
        return true;
    report->filled = lists;
    report->unfilled = report->filled + self->partitions;
    report->settled = report->unfilled + self->partitions;
    report->unfilled_why = self->copy_failure.text;
    bool awaited = false;
    for (uint32_t partition = 0; partition < self->partitions; partition++) {
        const holding *held = &self->holdings[partition];
        bool frozen = held->frozen && self->heads[partition];
        awaited |= held->next_learns || frozen;
        if (held->next_learns && held->copy_confirmed && held->confirmed >= held->caught_up_at)
            report->filled[report->n_filled++] = partition;
        if (held->feed == FEED_FAILED)
            report->unfilled[report->n_unfilled++] = partition;
        if (frozen && (held->feed == FEED_NOTHING || held->confirmed >= held->sequence))
            report->settled[report->n_settled++] = partition;
    }
    return awaited;
}

static Wire__Audit *describe_audit(const audit *task, arena *memory, Wire__Audit *message)
{
    wire__audit__init(message);
    message->sums = arena_allocate(memory, task->partitions.count * sizeof *message->sums);
    if (task->partitions.count == 0 || task->unread.count > 0 || message->sums == NULL)
        return NULL;
    message->position = task->position;
    message->partitions = task->partitions.items;
    message->n_partitions = task->partitions.count;
    EACH (partition, &task->partitions)
        message->sums[message->n_sums++] = task->sums[*partition];
    return message;
}

static Wire__Refusal *describe_failure(failure *kept, Wire__Refusal *message)
{
    wire__refusal__init(message);
    message->status = kept->status;
    message->text = kept->text;
    return kept->status != CORF_OK ? message : NULL;
}

void shard_report(shard *self, bool with_census)
{
    arena memory;
    arena_init(&memory);
    Wire__Refusal failures[2];
    Wire__Audit sums;
    Wire__Saved saved = WIRE__SAVED__INIT;
    saved.checkpoint = self->saving.checkpoint;
    saved.failure = describe_failure(&self->saving.failed, &failures[0]);
    saved.part = saved.failure == NULL ? &self->saving.part : NULL;

    Wire__Report report = WIRE__REPORT__INIT;
    report.worker = self->config.worker;
    report.position = self->position;
    report.resend = self->missed_records;
    report.failure = describe_failure(&self->broken, &failures[1]);
    report.changed = self->changed;
    report.counters = self->counters;
    report.n_counters = COUNTERS;
    bool awaited = false;
    if (report.failure == NULL) {
        report.unreachable = relay_unreachable(self);
        report.saved = self->saving.phase == SAVE_OVER ? &saved : NULL;
        report.saving_bytes = self->saving.phase != SAVE_NONE ? self->saving.part.bytes : 0;
        report.holds_writers = self->saving.phase == SAVE_READING && self->ordered > 0;
        if (self->config.history != NULL) {
            report.changed_at = self->config.history->changed_at;
            report.n_changed_at = MIN(self->tables.count, CORF_MAX_TABLES);
        }
        report.audit = describe_audit(&self->audit, &memory, &sums);
        awaited = add_chains(self, &memory, &report);
    }
    if (with_census)
        add_census(self, &memory, &report);
    outbox_send(self->out, &ENVELOPE(REPORT, report, &report),
                (packet){.peer = PEER_COORDINATOR, .address = self->config.coordinator});
    arena_free(&memory);
    self->missed_records = false;
    self->reported_position = self->position;
    self->report_at = self->now + (awaited ? report_eagerly : report_anyway);
}
