/* The sending end of "install snapshot", which makes a learner into a replica.
 *
 * The learner is sent the chunks of a snapshot, then the staged pushes (rule 11) and the writers'
 * sequence numbers of that same moment, and then the log entries that have come since. One
 * partition goes at a time, so that few entries have to be held back. apply/log.h receives them. */
#pragma once

#include "server/replication/successors.h"
#include "server/state/state.h"

typedef struct snapshot_sender {
    shard_state *state;
    successor_set *successors;
    bool is_wanted;         /* Some learner may be waiting for its turn. */
    nanoseconds busy_until; /* Until then, communicators count as being served. */
    nanoseconds resume_at;  /* The end of the pause after the last chunk. */

    /* The transfer in progress, if `snapshot` is not NULL. */
    struct snapshot *snapshot;
    uint32_t partition;
    uint64_t parts;      /* The number of parts sent so far. */
    nanoseconds sent_at; /* When the last chunk was sent. */
    entry_list backlog;  /* The entries that will be sent after the last chunk. */
    size_t backlog_bytes;
} snapshot_sender;

/* Begins a transfer or sends a chunk, if one is due, and sets when to call again. A failure means
 * that the learner of `self->partition` has to be given up. */
corf_status snapshot_sender_tick(snapshot_sender *self, nanoseconds *due);

/* Keeps a copy of an entry until the chunks have gone. If memory is out, the shard breaks. */
void snapshot_sender_hold_back(snapshot_sender *self, const packed_entry *entry);

/* Whether so much is held back that writers should wait for the learner. */
bool snapshot_sender_is_full(const snapshot_sender *self);

/* The learner has confirmed an entry of this kind. */
void snapshot_sender_confirm(snapshot_sender *self, Wire__LogEntry__Kind kind);

/* A communicator is being served, so transfers slow down for a while. */
void snapshot_sender_yield(snapshot_sender *self);

/* Makes the next tick look for a learner that is waiting. */
void snapshot_sender_wake(snapshot_sender *self);

/* Ends any transfer in progress, and wakes the sender for the next. */
void snapshot_sender_stop(snapshot_sender *self);
