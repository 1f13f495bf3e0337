/* Applying the coordinator's journal, and telling it how far that has got. */
#include "server/state.h"

/* Nothing waits for a report but the trimming of the journal, so reports are sent lazily. */
static const nanoseconds report_soon = 50 * MILLISECOND;
static const nanoseconds report_anyway = SECOND;
enum { MOST_UNREPORTED = 128 };

static void send_report(shard *self, Wire__Report *report, nanoseconds now)
{
    Wire__Refusal failure = wire_refusal(failure_raise(&self->broken));
    report->worker = self->worker;
    report->position = self->position;
    report->failure = self->broken.status != CORF_OK ? &failure : NULL;
    outbox_send(self->out, &ENVELOPE(REPORT, report, report),
                (packet){.peer = PEER_COORDINATOR, .address = self->coordinator});
    self->reported_position = self->position;
    self->report_at = now + report_anyway;
}

void shard_report(shard *self, bool resend, nanoseconds now)
{
    Wire__Report report = WIRE__REPORT__INIT;
    report.resend = resend;
    send_report(self, &report, now);
}

static void report_census(shard *self, nanoseconds now)
{
    size_t count = self->tables.count;
    uint64_t *usage = calloc(2 * count + 1, sizeof *usage);
    if (usage == NULL)
        return;
    Wire__Report report = WIRE__REPORT__INIT;
    report.n_rows = report.n_bytes = count;
    report.rows = usage;
    report.bytes = usage + count;
    for (size_t i = 0; i < count; i++) {
        report.rows[i] = store_rows(self->tables.items[i]->rows);
        report.bytes[i] = store_bytes(self->tables.items[i]->rows);
    }
    send_report(self, &report, now);
    free(usage);
}

static corf_status take_map(shard *self, const Wire__Map *map)
{
    if (self->store != NULL || map->n_owners == 0 || map->n_owners > CORF_MAX_PARTITIONS)
        return fail(CORF_INVALID, "the partition map is malformed");
    self->partitions = (uint32_t)map->n_owners;
    self->owned = calloc(self->partitions, sizeof *self->owned);
    if (self->owned == NULL)
        return fail_no_memory();
    for (uint32_t partition = 0; partition < self->partitions; partition++) {
        if (map->owners[partition] >= map->n_shards)
            return fail(CORF_INVALID, "the partition map is malformed");
        const Wire__Shard *owner = map->shards[map->owners[partition]];
        self->owned[partition] =
            owner->server == self->out->incarnation && owner->worker == self->worker;
    }
    return store_new(&(store_config){.partitions = self->partitions}, &self->store);
}

static corf_status take_table(shard *self, const Wire__NewTable *made)
{
    if (made->table != self->tables.count)
        return fail(CORF_INVALID, "table %u is out of order", made->table);
    shard_table *table = calloc(1, sizeof *table);
    if (table == NULL || !list_push(&self->tables, table)) {
        free(table);
        return fail_no_memory();
    }
    TRY(table_spec_decode(&table->spec, made->definition.data, made->definition.len));
    return store_add_table(self->store, &table->spec, &table->rows);
}

static corf_status apply(shard *self, const Wire__Record *record)
{
    if (self->store == NULL && record->what_case != WIRE__RECORD__WHAT_MAP)
        return fail(CORF_INVALID, "the journal does not begin with a partition map");
    switch (record->what_case) {
    case WIRE__RECORD__WHAT_MAP:
        return take_map(self, record->map);
    case WIRE__RECORD__WHAT_TABLE:
        return take_table(self, record->table);
    case WIRE__RECORD__WHAT_ADMIT:
        return writers_admit(self, record->admit);
    case WIRE__RECORD__WHAT_RETIRE:
        writers_retire(self, record->retire);
        return CORF_OK;
    case WIRE__RECORD__WHAT_COMMIT:
        return shard_commit(self, record->commit);
    case WIRE__RECORD__WHAT_CENSUS:
        return CORF_OK;
    default:
        return fail(CORF_INVALID, "the journal has a record of an unknown kind");
    }
}

void shard_follow(shard *self, const Wire__Record *record, nanoseconds now)
{
    self->report_at = MIN(self->report_at, now + report_soon);
    if (record->position != self->position + 1 || self->broken.status != CORF_OK)
        return;
    corf_status status = apply(self, record);
    if (status != CORF_OK) {
        failure_keep(&self->broken, status);
        shard_report(self, false, now);
        return;
    }
    self->position++;
    if (record->what_case == WIRE__RECORD__WHAT_CENSUS)
        report_census(self, now);
    else if (self->position - self->reported_position >= MOST_UNREPORTED)
        shard_report(self, false, now);
}
