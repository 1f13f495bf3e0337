/* A shard's side of a checkpoint. It saves the partitions that the shard heads as one part, and in
 * a rollback it loads all that the shard holds.
 *
 * The part is a copy-on-write snapshot as of the journal's Save record, read a chunk at a time
 * between requests. A finished snapshot is kept as the base of the next delta. */
#pragma once

#include "server/state/state.h"

typedef enum save_phase {
    SAVE_NONE,
    SAVE_READING, /* Chunks are passing from the snapshot to the checkpoint store. */
    SAVE_WRITING, /* The checkpoint store has them all. */
    SAVE_OVER,    /* The part is on disk, or it has `failed`. */
} save_phase;

typedef struct checkpointer {
    shard_state *state;
    save_phase phase;
    uint64_t checkpoint, base_checkpoint;
    struct snapshot *snapshot, *base;
    Checkpoint__Part part;
    failure failed;
} checkpointer;

/* Abandons any part in progress, and begins the record's. Its outcome is for the next report. */
void checkpointer_begin(checkpointer *self, const Wire__Save *record);

/* Saves one chunk if it can. Returns whether there is more to do at once. */
bool checkpointer_tick(checkpointer *self);

/* Whether a write of so many bytes must wait until more of the snapshot has been read. */
bool checkpointer_holds_write(checkpointer *self, const Wire__Write *write, size_t bytes);

/* Abandons any part in progress, and forgets the base. */
void checkpointer_clear(checkpointer *self);

/* Loads a checkpoint into the replicas of a state that has just been reset. It blocks. */
corf_status checkpointer_load(shard_state *state, uint64_t checkpoint);
