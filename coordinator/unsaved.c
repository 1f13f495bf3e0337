/* Which tables would be lost if a job without a checkpoint folder ended now. A table is saved while
 * it has not changed since the scan of a dump that reached its file. */
#include "coordinator/job.h"

enum { MOST_NAMED = 4 };

void unsaved_report(job *self, const Wire__Report *report)
{
    for (size_t i = 0; i < MIN(report->n_changed_at, self->tables.count); i++) {
        table_entry *table = self->tables.items[i];
        table->changed_at = MAX(table->changed_at, report->changed_at[i]);
    }
    self->unsettled |= self->stop_census != 0;
}

void unsaved_note_scan(job *self, const Wire__Scan *scan)
{
    if (scan->since_step == 0)
        self->tables.items[scan->table]->last_scan =
            (whole_scan){scan->writer, scan->serial, self->position};
}

void unsaved_note_dump(job *self, const member *reader, const Wire__Scan *scan)
{
    table_entry *table = self->tables.items[scan->table];
    if (table->last_scan.reader == reader->incarnation && table->last_scan.serial == scan->serial)
        table->saved_at = table->last_scan.position;
}

bool unsaved_includes(const job *self, const table_entry *table)
{
    return !job_has_folder(self) && !self->data_lost && table_has_name(table) &&
           table->changed_at > table->saved_at;
}

size_t unsaved_count(const job *self)
{
    size_t count = 0;
    EACH (table, &self->tables)
        count += unsaved_includes(self, *table);
    return count;
}

corf_status unsaved_refuse_stop(const job *self)
{
    char names[SENTENCE_SIZE] = "";
    size_t count = 0;
    EACH (table, &self->tables)
        if (unsaved_includes(self, *table) && ++count <= MOST_NAMED)
            text_append(names, sizeof names, "%s'%.40s'", count > 1 ? ", " : "",
                        (*table)->spec.name);
    if (count == 0)
        return CORF_OK;
    return fail(CORF_CONFLICT,
                "the job has no --checkpoint-dir, and nothing has saved its table%s %s%s. It goes "
                "on: keep each with `corf dump TABLE FILE` and stop it again, or give --discard",
                count == 1 ? "" : "s", names, count > MOST_NAMED ? " and more" : "");
}
