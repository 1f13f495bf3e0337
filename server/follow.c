/* Applying the coordinator's journal. */
#include <inttypes.h>

#include "server/state.h"

/* Nothing waits for most reports but the trimming of the journal, so they are sent lazily. */
static const nanoseconds report_soon = 50 * MILLISECOND;
enum { MOST_UNREPORTED = 128 };

static bool begins_here(const shard *self, const Wire__Record *record)
{
    if (self->position != 0 || record->what_case != WIRE__RECORD__WHAT_BEGIN)
        return false;
    for (size_t i = 0; i < record->begin->n_servers; i++)
        if (record->begin->servers[i] == self->out->incarnation)
            return true;
    return false;
}

static corf_status begin(shard *self, const Wire__Begin *first)
{
    self->step = first->step; /* on old shards too, since readers compare them */
    if (self->store != NULL)
        return CORF_OK;
    if (first->partitions == 0 || first->partitions > CORF_MAX_PARTITIONS)
        return fail(CORF_CORRUPT, "a job cannot have %u partitions", first->partitions);
    self->holdings = calloc(first->partitions, sizeof *self->holdings);
    self->heads = calloc(first->partitions, sizeof *self->heads);
    self->chosen = calloc(first->partitions, sizeof *self->chosen);
    if (self->holdings == NULL || self->heads == NULL || self->chosen == NULL)
        return fail_no_memory();
    self->partitions = first->partitions;
    TRY(shard_renew(self));
    self->least_step = first->step; /* it has missed the scans and checkpoints so far */
    return CORF_OK;
}

static corf_status reset(shard *self, const Wire__Reset *order)
{
    EACH (one, &self->parked)
        one->fetch = 0;
    self->step = order->step;
    self->report_at = self->now;
    TRY(shard_renew(self));
    TRY(chains_take_map(self, order->map, true));
    corf_status status =
        order->checkpoint != 0 ? checkpoint_load(self, order->checkpoint) : CORF_OK;
    if (status != CORF_OK)
        return fail_within(status, "cannot load checkpoint %" PRIu64, order->checkpoint);
    return CORF_OK;
}

static corf_status set_status(shard *self, shard_table *table, table_status status)
{
    bool drops = status == TABLE_DROPPED && table->status != TABLE_DROPPED;
    table->status = status;
    for (uint32_t partition = 0; drops && partition < self->partitions; partition++)
        TRY(store_clear(table->rows, partition));
    self->changed |= drops;
    if (drops)
        relay_forget_room(self);
    return CORF_OK;
}

static corf_status take_table(shard *self, const Wire__NewTable *made)
{
    if (made->status >= TABLE_STATUSES)
        return malformed("a table has the status %u", made->status);
    if (made->table < self->tables.count)
        return set_status(self, self->tables.items[made->table], (table_status)made->status);
    if (made->table > self->tables.count)
        return fail(CORF_INVALID, "table %u is out of order", made->table);
    shard_table *table = calloc(1, sizeof *table);
    if (table == NULL || !list_push(&self->tables, table)) {
        free(table);
        return fail_no_memory();
    }
    table->number = made->table;
    table->status = (table_status)made->status;
    TRY(table_spec_decode(&table->spec, made->definition.data, made->definition.len));
    return store_add_table(self->store, &table->spec, &table->rows);
}

static corf_status take_audit(shard *self, bool begins)
{
    audit_clear(self);
    if (!begins)
        return CORF_OK;
    Wire__Change change = WIRE__CHANGE__INIT;
    change.kind = WIRE__CHANGE__KIND__AUDIT;
    change.number = self->audit.position = self->position;
    return change_make(self, &change, self->heads);
}

static corf_status apply(shard *self, const Wire__Record *record)
{
    switch (record->what_case) {
    case WIRE__RECORD__WHAT_BEGIN:
        return begin(self, record->begin);
    case WIRE__RECORD__WHAT_RESET:
        return reset(self, record->reset);
    case WIRE__RECORD__WHAT_MAP:
        return chains_take_map(self, record->map, false);
    case WIRE__RECORD__WHAT_TABLE:
        return take_table(self, record->table);
    case WIRE__RECORD__WHAT_ADMIT:
        return writers_admit(self, record->admit);
    case WIRE__RECORD__WHAT_RETIRE:
        writers_retire(self, record->retire);
        return CORF_OK;
    case WIRE__RECORD__WHAT_COMMIT:
        TRY(commits_keep(self, record->commit));
        return commits_catch_up(self);
    case WIRE__RECORD__WHAT_SAVE:
        saving_begin(self, record->save);
        return CORF_OK;
    case WIRE__RECORD__WHAT_SCAN:
        return scans_follow(self, record->scan);
    case WIRE__RECORD__WHAT_AUDIT:
        return take_audit(self, record->audit);
    case WIRE__RECORD__WHAT_CENSUS:
        return CORF_OK;
    default:
        return fail(CORF_INVALID, "the journal has a record of an unknown kind");
    }
}

void shard_follow(shard *self, const Wire__Envelope *envelope)
{
    const Wire__Record *record = envelope->record;
    self->report_at = MIN(self->report_at, self->now + report_soon);
    bool next = self->position != 0 && record->position == self->position + 1;
    if (self->broken.status != CORF_OK || !(next || begins_here(self, record)))
        return;
    /* What the record makes this shard relay must say that it has been seen. */
    uint64_t before = self->position;
    self->position = record->position;
    self->out->rollbacks = envelope->rollbacks;
    corf_status status = apply(self, record);
    if (status != CORF_OK) {
        self->position = before;
        shard_break(self, status);
    } else if (record->what_case == WIRE__RECORD__WHAT_CENSUS) {
        shard_report(self, true);
    } else if (self->position - self->reported_position >= MOST_UNREPORTED) {
        self->report_at = self->now;
    }
}

/* The coordinator's probe has followed the records up to its ticket's position. */
void shard_take_probe(shard *self, const Wire__Ticket *ticket)
{
    self->missed_records |= ticket != NULL && ticket->position > self->position;
    self->report_at = self->now;
}
