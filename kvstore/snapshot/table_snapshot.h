/* One table as a snapshot sees it, kept true by copy-on-write.
 *
 * A snapshot ends a generation, and holds the rows whose last change was in that generation or
 * before. Its reader copies them to the backlogs in the order of their hashes. A writer first
 * copies the pre-image of any that the reader has not reached. Changing a row moves it to a later
 * generation, so none is copied twice.
 *
 * A delta goes through only the keys in the table's log of changes, if that has them all. */
#pragma once

#include "kvstore/snapshot/backlog.h"
#include "kvstore/snapshot/change_log.h"
#include "kvstore/tier/cold_rows.h"

typedef struct table_snapshot table_snapshot;

/* A table's side of its snapshots. It starts with all but its last three fields set. */
typedef struct snapshot_source {
    const char *name;
    chunk_layout layout;
    cold_rows *cold; /* which leads to the rows in memory, and to the partitions */
    const lru *lru;  /* NULL if the table does not evict */
    backlog_pool *pool;
    change_log changes;
    table_snapshot *open;        /* those that have yet to be read to their end, newest first */
    uint32_t guarded_generation; /* the newest one's, or 0; later rows need no pre-image */
} snapshot_source;

/* What the tables of one snapshot share. The snapshot fills it in; this module only fails it. */
typedef struct snapshot_scope {
    const bool *partitions;
    uint32_t first, end; /* its partitions are among these */
    uint32_t generation;
    uint32_t base_generation; /* 0 unless it is a delta */
    bool paced, rows_only;    /* these three are as in snapshot_request */
    uint64_t since_step;
    table_snapshot *tables;
    size_t table_count;
    failure failure;
} snapshot_scope;

struct table_snapshot {
    snapshot_scope *scope;
    snapshot_source *source;
    table_snapshot *next;               /* of the same source */
    struct partition_backlog *backlogs; /* from the scope's first partition to its end, or NULL */
    uint64_t cursor;                    /* the hashes below it have been copied */
    bool is_walked;                     /* all of them have */
    bool is_reading;                    /* within table_snapshot_read() */
    uint32_t partition;                 /* the one that is being handed out */
    enum { ROUTE_UNKNOWN, ROUTE_ALL_ROWS, ROUTE_CHANGED_KEYS } route;
    SLAB_LIST(hashed_item) changed; /* on that route, the keys in the order of their hashes */
    size_t changed_passed;
};

void table_snapshot_open(table_snapshot *self, snapshot_scope *scope, snapshot_source *source);
void table_snapshot_close(table_snapshot *self);

/* Hands out the next chunk if one is ready, and otherwise copies one more range of rows and leaves
 * `*chunk` alone. Returns CORF_DONE after the last chunk. */
corf_status table_snapshot_read(table_snapshot *self, queued_chunk **chunk);

/* Call these before a change: to a row whose generation is guarded, to a row that is only in the
 * tier, or to a partition's own state. They cannot fail, but may make a snapshot fail. */
void snapshots_preserve_row(snapshot_source *source, row_header *record);
void snapshots_preserve_spilled(snapshot_source *source, uint64_t key);
void snapshots_preserve_partition(snapshot_source *source, uint32_t partition);
