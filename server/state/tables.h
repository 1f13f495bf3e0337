/* A shard's tables, numbered as the journal defines them, and the store that has their rows.
 *
 * The blocks of dense tables have versions, for conditional reads. A block gets a version when it
 * is read, and loses it when it is written. No shard gives a number out twice, and each counts from
 * its own random start, so equal versions mean equal values. Versions are neither replicated nor
 * stored: after a new map or a rollback, every block is sent again. */
#pragma once

#include "common/protocol/metrics.h"
#include "server/state/payload.h"
#include "server/state/read_leases.h"
#include "server/state/write_filter.h"

typedef struct shard_table {
    uint32_t number;
    table_spec spec;
    table_status status; /* Each replica empties a dropped table, and ignores its log entries. */
    store_table *rows;
    uint64_t clock;       /* The number of pushes applied, by which staleness is measured. */
    uint64_t step;        /* The latest step that a write has brought, if rows expire. */
    uint64_t *versions;   /* For each dense block, its version or 0. NULL until a reader asks. */
    write_filter written; /* Of a sparse table that is read ahead. It goes with the versions. */
    table_leases leases;
} shard_table;

typedef struct shard_tables {
    const shard_context *context;
    store *store; /* NULL until the shard has begun to follow the journal. */
    uint32_t partitions;
    LIST(shard_table *) list;
    LIST(shard_table *) expiring; /* Those whose rows expire, which every commit must visit. */
    bool is_writing;              /* A write has been begun, and its optimizer has yet to run. */
    bool is_unsaved;              /* Some row has changed since the last checkpoint. */
    uint64_t least_step; /* A write that names an earlier step counts as one of this step. */
    uint64_t open_step;  /* The heads have applied the commits of all steps before this. */
    uint64_t last_version;
    read_leases leases;
    uint64_t counters[COUNTERS];
    uint64_t changed_at[CORF_MAX_TABLES]; /* As in a Report; 0 if the table has never changed. */
} shard_tables;

/* Replaces the store, if there is one, with an empty one. The tables stay, as new. */
corf_status tables_reset(shard_tables *self, uint32_t partitions);
void tables_free(shard_tables *self);

/* Adds a table, or changes its status. `*has_dropped` says whether that has emptied it. */
corf_status tables_define(shard_tables *self, const Wire__NewTable *record, bool *has_dropped);

corf_status tables_find(const shard_tables *self, uint32_t number, shard_table **table);

/* The same for a number that has been checked. */
static inline shard_table *tables_at(const shard_tables *self, uint32_t number)
{
    ASSERT(number < self->list.count);
    return self->list.items[number];
}

/* Finds the table whose `rows` these are. There must be one. */
shard_table *tables_owner(const shard_tables *self, const store_table *rows);

/* Returns CORF_NOT_FOUND if the table has been dropped. */
corf_status table_check_exists(const shard_table *table);

/* The two halves of a write that is acknowledged early. The first finds the rows and makes room for
 * new ones, after which nothing can fail. The second runs the optimizer, and does nothing if no
 * write has been begun. The keys and values must last until then. */
corf_status tables_begin_write(shard_tables *self, shard_table *table, const store_write *write);
void tables_finish_write(shard_tables *self);

/* Counts a push, unless this is a further fragment of the same call. Returns its staleness: one,
 * plus the pushes that came between its pull and it. */
uint64_t tables_count_push(shard_tables *self, shard_table *table, uint64_t pulled_clock,
                           bool is_new_call);

/* Returns whether the table's rows expire, and `step` is later than any that it has reached. */
bool table_advance(shard_table *table, uint64_t step);

/* A checkpoint or a scan is being taken at `step`. Later writes are stamped with at least that
 * step. Otherwise a write in flight would be missing from both it and a `--since-step` dump. */
void tables_raise_least_step(shard_tables *self, uint64_t step);

void tables_open_step(shard_tables *self, uint64_t step);
void tables_set_unsaved(shard_tables *self, bool is_unsaved);

/* The table has just changed, as a scan at that journal position or a later one will see. */
void tables_note_change(shard_tables *self, const shard_table *table, uint64_t position);

/* Copies out the version of each of the blocks, and gives one to those that have none. */
corf_status tables_read_versions(shard_tables *self, shard_table *table, const uint64_t *keys,
                                 size_t count, uint64_t *versions);

/* Must be called before rows of any table are written. */
void table_outdate_versions(shard_table *table, const uint64_t *keys, size_t count);
void tables_forget_versions(shard_tables *self);
