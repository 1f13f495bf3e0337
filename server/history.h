/* What a shard remembers of past changes. From this it tells the coordinator which tables a dump
 * has saved, and describes its own rows when it has to save them alone. */
#ifndef CORF_SERVER_HISTORY_H
#define CORF_SERVER_HISTORY_H

#include "server/shard.h"

/* Begins zeroed. */
struct history {
    uint64_t changed_at[CORF_MAX_TABLES]; /* as in a Report; 0: it has never changed */
    slice queue; /* the packed checkpoint.Queue of the last commit that had one */
    uint64_t queue_step;
    bool learns[CORF_MAX_PARTITIONS]; /* the copy does not count yet, so it may lack writes */
};

void history_free(history *past);

/* These are for the shard's own files, and do nothing for a shard that keeps no history. */

/* A new store is beginning, in a rollback. */
void history_forget(shard *self);

void history_note_copy(shard *self, uint32_t partition, bool learns);
corf_status history_note_commit(shard *self, const Wire__Commit *commit);

/* A scan at this position in the journal, or later, has a change that the table has just had. */
void history_note_change(shard *self, uint32_t table, uint64_t position);

#endif
