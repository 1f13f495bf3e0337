/* A scan reads one table as it was at one place in the journal. Heads stay put while any is open.
 */
#include "coordinator/job.h"

static void tell_shards(job *self, const member *reader, Wire__Scan *scan)
{
    scan->writer = reader->incarnation;
    journal_append(self, &RECORD(SCAN, scan, scan));
}

corf_status scans_open(job *self, const request *asked)
{
    const Wire__Scan *wanted = asked->message->scan;
    member *reader = asked->from;
    if (wanted->table >= self->tables.count || wanted->serial <= reader->scans_closed)
        return fail(CORF_INVALID, "malformed message: there is no such table, or no such scan");
    if (wanted->saved) {
        unsaved_note_dump(self, reader, wanted);
        answer_once(self, reader, asked->lane, CORF_OK);
        return CORF_OK;
    }
    bool steady = job_has_data(self) && !self->placement.edited && !self->placement.frozen;
    if (wanted->serial > reader->scans_opened && steady) {
        Wire__Scan scan = WIRE__SCAN__INIT;
        scan.serial = reader->scans_opened = wanted->serial;
        scan.step = reader->scan_step = self->global_step;
        scan.table = wanted->table;
        scan.since_step = wanted->since_step;
        tell_shards(self, reader, &scan);
        unsaved_note_scan(self, &scan);
    }
    Wire__Answer answer = answer_to(asked->lane, asked->message->number);
    answer.value = reader->scan_step;
    if (wanted->serial != reader->scans_opened)
        answer.verdict = WIRE__ANSWER__VERDICT__WAIT;
    answer_now(self, reader, reader->peer, &answer, CORF_OK, (slice){0});
    return CORF_OK;
}

void scans_end(job *self, member *reader, uint64_t up_to)
{
    if (up_to <= reader->scans_closed || !reader->admitted)
        return;
    Wire__Scan scan = WIRE__SCAN__INIT;
    scan.serial = reader->scans_closed = up_to;
    scan.close = true;
    tell_shards(self, reader, &scan);
}

bool scans_are_open(const job *self)
{
    EACH (one, &self->members)
        if ((*one)->scans_opened > (*one)->scans_closed)
            return true;
    return false;
}
