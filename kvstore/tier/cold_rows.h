/* One table's share of the disk tier: an LSM-tree of two levels, whose upper one has an index.
 *
 * Rows spill to the log (row_log.h), and are read back with one page each. Compaction goes round
 * the hashes, and merges the log into the sorted rows (sorted_rows.h). That frees the disk of old
 * records, and memory of the log's index, so the index does not limit the size of a table.
 *
 * The newest record on disk may still be stale: its row may be in memory again, or may have been
 * evicted. */
#pragma once

#include "common/base/buffer.h"
#include "kvstore/memory/budget.h"
#include "kvstore/table/partition.h"
#include "kvstore/tier/row_log.h"
#include "kvstore/tier/sorted_rows.h"

/* What the tables of a store share. */
typedef struct tier_context {
    tier *tier; /* NULL if the store has none */
    budget *budget;
    buffer_pool *buffers;
    uint64_t spilled_tables;
    bool has_news; /* some table has new garbage, which the compactor has yet to consider */
} tier_context;

/* Belongs to compactor.c. */
typedef struct compaction_progress {
    uint64_t laps, cursor; /* the next compaction begins at this hash */
    uint64_t rows;         /* that compactions have written; this is the clock of the log's runs */
    uint64_t debt;         /* the rows that they should have written besides */
    uint64_t until_laps, until_cursor; /* they must get this far, whatever the debt */
    bool is_running;
} compaction_progress;

typedef struct disk_rows {
    uint64_t number; /* no other table of the store has it */
    page_format format;
    row_log log;
    sorted_rows sorted;
    uint64_t garbage; /* the rows that have died since the compactor last looked */
    compaction_progress compaction;
} disk_rows;

/* Starts with all but its last field set. A table has one even if its store has no tier. */
typedef struct cold_rows {
    record_set *records;
    const partition_map *partitions;
    tier_context *context;
    disk_rows *disk; /* NULL until the records have spilled */
} cold_rows;

/* Call this before a record goes to the tier. */
corf_status cold_rows_begin(cold_rows *cold);

/* Erases them from the tier. */
void cold_rows_free(cold_rows *cold);

/* Returns false if the key is certainly not in the tier. */
bool cold_rows_locate(const cold_rows *cold, uint64_t key, page_read *read);

/* Says that a key has no row. It needs no I/O, and so works on a full disk. */
corf_status cold_rows_remove(cold_rows *cold, uint64_t key);

/* Counts a record on disk that has died. */
void cold_rows_count_garbage(cold_rows *cold);

/* Gives back the disk and the memory that changes to the log have freed. */
void cold_rows_trim(cold_rows *cold);

/* Both take a record that was read from the tier. */
bool cold_rows_is_evicted(const cold_rows *cold, row_header *record);
bool cold_rows_is_current(const cold_rows *cold, row_header *record);
