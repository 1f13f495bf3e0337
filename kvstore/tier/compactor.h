/* Garbage collection in the tier. A compaction rewrites one range of a table's hashes as an extent
 * of sorted rows, on a thread of its own. A table's compactions go round its hashes, and a run of
 * its log is dead once they have gone a lap.
 *
 * They keep just the pace that holds a table within 2.25 times its size on disk, and the indexes of
 * all tables within half of the budget. A table that only grows needs none until then. */
#pragma once

#include "kvstore/tier/range_read.h"

typedef SLAB_LIST(cold_rows *) cold_list;

typedef enum compaction_need {
    COMPACTION_NONE,
    COMPACTION_DUE,
    COMPACTION_BEHIND,  /* a few compactions go before each write */
    COMPACTION_CROWDED, /* the indexes are too large, and no write goes */
} compaction_need;

/* Its owner sets the first three fields. */
typedef struct compactor {
    tier_context *context;
    const cold_list *tables;
    work_queue *queue;
    struct compaction *running; /* or NULL */
    compaction_need need;
    cold_rows *next;      /* the table that has that need */
    size_t turn;          /* where the search for that table begins */
    size_t filter_bits;   /* for each row of a new extent */
    unsigned since_write; /* the compactions that have begun since the last write */
    failure failure;      /* of the last compaction */
} compactor;

/* What the owner's queue must run. */
void compactor_run(void *context, work_item *item);

/* Considers the tables anew. The first is for after a write to a log, and allows a compaction that
 * has failed to be tried again. */
void compactor_note_write(compactor *self);
void compactor_review(compactor *self);

/* Installs a compaction that has ended, and starts the next if one is due. With `wait`, it first
 * waits for one that is running. */
void compactor_poll(compactor *self, bool wait);

/* Whether writes to the logs must wait for compactions. If so, one is running after a poll. */
bool compactor_holds_writes(const compactor *self);

/* Waits for the running compaction, and drops it. */
void compactor_stop(compactor *self);
