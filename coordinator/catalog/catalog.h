/* The job's tables, and who gives a dense table its first values. A table's number is its index,
 * and is never used again, so a dropped table keeps its entry. */
#pragma once

#include "coordinator/core/journal.h"

typedef struct table_entry {
    table_spec spec;
    table_status status;
    bool awaits_values;
    uint64_t uploader; /* the member that gives it its first values, or fills it as a draft */
    number_list without_values; /* members that have opened it and have no values to give */
} table_entry;

typedef struct table_catalog {
    job *job;
    roster *roster;
    journal *journal;
    LIST(table_entry) tables; /* CORF_MAX_TABLES at most */
    uint32_t dropped;         /* how many of them have been dropped */
    uint64_t revision; /* counts their changes, so that others need not pass over idle tables */
} table_catalog;

static inline bool table_has_name(const table_entry *table)
{
    return table->status == TABLE_LIVE || table->status == TABLE_SEALED;
}

/* The number of the table that has this name now, or else the count of tables. */
uint32_t catalog_find(const table_catalog *self, const char *name);

/* Tells the shards of a table as it is now. */
void catalog_announce(table_catalog *self, size_t number);

/* Adds a table that fits the job's limits. With a `drafter`, it is that member's draft. */
corf_status catalog_create(table_catalog *self, const table_spec *spec, uint64_t drafter);

/* Stores a change of status, and tells the shards. */
void catalog_set_status(table_catalog *self, size_t number, table_status status);

corf_status catalog_serve_open(table_catalog *self, member_request *request);

/* Adds the definition of the table that the request's answer names. */
void catalog_add_definition(const table_catalog *self, member_request *request);

/* Puts the tables into a checkpoint's job, and makes them what they are in one. */
void catalog_capture(const table_catalog *self, Checkpoint__Job *saved);
corf_status catalog_adopt(table_catalog *self, const Checkpoint__Job *saved);

/* Takes the stored tables in order. Takes NULL, which is damaged. */
corf_status catalog_restore_table(table_catalog *self, Saved__Table *saved);
void catalog_free(table_catalog *self);
