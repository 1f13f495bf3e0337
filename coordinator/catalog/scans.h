/* Scans, and the tables that they have saved.
 *
 * A scan is a snapshot read of one table at one position of the journal. No head moves while any is
 * open. In a job without a checkpoint folder, a table counts as saved while it has not changed
 * since the scan of a dump that brought all of it to a file. */
#pragma once

#include "coordinator/catalog/catalog.h"
#include "coordinator/placement/placement.h"

typedef struct table_scans {
    job *job;
    roster *roster;
    journal *journal;
    placement *placement;
    table_catalog *catalog;
    struct table_dump {
        uint64_t changed_at, saved_at;     /* positions in the journal */
        uint64_t reader, serial, position; /* of the last scan of all its rows */
    } dumps[CORF_MAX_TABLES];
} table_scans;

corf_status scans_serve(table_scans *self, member_request *request);

/* Closes a reader's scans up to that serial. */
void scans_close(table_scans *self, member *reader, uint64_t serial);

/* Forgets the open scans, which a rollback has ended on the shards. */
void scans_forget(table_scans *self);
bool scans_are_open(const table_scans *self);
void scans_keep_member(member *reader, archive *archive, Saved__Member *saved);

/* Takes a shard's word of when each table last changed. */
void scans_hear_report(table_scans *self, const Wire__Report *report);

/* Whether a table would be lost if the job ended now; and how many would. */
bool scans_is_unsaved(const table_scans *self, size_t table);
size_t scans_count_unsaved(const table_scans *self);

/* CORF_CONFLICT, with their names, if any would. */
corf_status scans_check_saved(const table_scans *self);
