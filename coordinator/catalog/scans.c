#include "coordinator/catalog/scans.h"

enum { MOST_NAMED = 4 };

/* The serials of a member's last scans, and the step at which the newest was opened. */
typedef struct scan_reader {
    uint64_t opened, closed, step;
} scan_reader;

DEFINE_FACET(reader_of, scan_reader, FACET_SCANS)

static void open_scan(table_scans *self, const member *from, const Wire__Scan *wanted)
{
    Wire__Scan scan = WIRE__SCAN__INIT;
    scan.writer = from->id.incarnation;
    scan.serial = reader_of(from)->opened = wanted->serial;
    scan.step = reader_of(from)->step = self->job->global_step;
    scan.table = wanted->table;
    scan.since_step = wanted->since_step;
    uint64_t position = journal_append(self->journal, &RECORD(SCAN, scan, &scan));
    if (scan.since_step != 0)
        return;
    struct table_dump *dump = &self->dumps[scan.table];
    dump->reader = scan.writer;
    dump->serial = scan.serial;
    dump->position = position;
}

corf_status scans_serve(table_scans *self, member_request *request)
{
    ASSERT_RULE(16, !request->is_stale);
    const Wire__Scan *scan = request->message->scan;
    const scan_reader *reader = reader_of(request->from);
    if (scan->table >= self->catalog->tables.count || scan->serial <= reader->closed)
        return fail(CORF_INVALID, "malformed message: there is no such table, or no such scan");
    request->is_idempotent = !scan->saved;
    if (scan->saved) {
        struct table_dump *dump = &self->dumps[scan->table];
        if (dump->reader == request->from->id.incarnation && dump->serial == scan->serial)
            dump->saved_at = dump->position;
        return CORF_OK;
    }
    if (scan->serial > reader->opened && placement_is_steady(self->placement))
        open_scan(self, request->from, scan);
    request->answer.value = reader->step;
    if (scan->serial != reader->opened)
        request->answer.result = WIRE__ANSWER__RESULT__WAIT;
    return CORF_OK;
}

void scans_close(table_scans *self, member *reader, uint64_t serial)
{
    if (serial <= reader_of(reader)->closed || !reader->admitted)
        return;
    Wire__Scan scan = WIRE__SCAN__INIT;
    scan.writer = reader->id.incarnation;
    scan.serial = reader_of(reader)->closed = serial;
    scan.close = true;
    journal_append(self->journal, &RECORD(SCAN, scan, &scan));
}

void scans_forget(table_scans *self)
{
    EACH_MEMBER (member, self->roster) {
        scan_reader *reader = reader_of(member);
        reader->closed = MAX(reader->closed, reader->opened);
    }
}

bool scans_are_open(const table_scans *self)
{
    EACH_MEMBER (member, self->roster)
        if (reader_of(member)->opened > reader_of(member)->closed)
            return true;
    return false;
}

void scans_keep_member(member *reader, archive *archive, Saved__Member *saved)
{
    scan_reader *self = reader_of(reader);
    KEEP_AS(scans_opened, self->opened);
    KEEP_AS(scans_closed, self->closed);
    KEEP_AS(scan_step, self->step);
}

void scans_hear_report(table_scans *self, const Wire__Report *report)
{
    for (size_t i = 0; i < MIN(report->n_changed_at, self->catalog->tables.count); i++)
        self->dumps[i].changed_at = MAX(self->dumps[i].changed_at, report->changed_at[i]);
}

bool scans_is_unsaved(const table_scans *self, size_t table)
{
    return !job_has_folder(self->job) && !self->job->data_lost &&
           table_has_name(&self->catalog->tables.items[table]) &&
           self->dumps[table].changed_at > self->dumps[table].saved_at;
}

size_t scans_count_unsaved(const table_scans *self)
{
    size_t count = 0;
    for (size_t table = 0; table < self->catalog->tables.count; table++)
        count += scans_is_unsaved(self, table);
    return count;
}

corf_status scans_check_saved(const table_scans *self)
{
    char names[REASON_SIZE] = "";
    size_t count = 0;
    for (size_t table = 0; table < self->catalog->tables.count; table++)
        if (scans_is_unsaved(self, table) && ++count <= MOST_NAMED)
            text_append(names, sizeof names, "%s'%.40s'", count > 1 ? ", " : "",
                        self->catalog->tables.items[table].spec.name);
    if (count == 0)
        return CORF_OK;
    return fail(
        CORF_CONFLICT,
        "the job has no --checkpoint-dir, and nothing has saved its table%s %s%s. It goes "
        "on: keep each with `corf dump TABLE FILE.corf` and stop it again, or give --discard. "
        "A dump in another format leaves a table's optimizer state and counts unsaved",
        count == 1 ? "" : "s", names, count > MOST_NAMED ? " and more" : "");
}
