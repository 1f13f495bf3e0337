/* The state of the replicated state machine: what the journal and the partitions' logs act on. This
 * module keeps the commit log, and has the operations that span several parts. Each of the other
 * parts is changed only by its own module. */
#pragma once

#include "server/state/replicas.h"
#include "server/state/writers.h"

typedef struct logged_commit {
    uint64_t position;
    slice packed; /* A Wire__Commit. */
} logged_commit;

/* Its parts point at each other, so it must not be moved. */
typedef struct shard_state {
    shard_context context;
    shard_tables tables;
    replica_set replicas;
    writer_set writers;
    uint64_t step; /* The global step after the last commit. */

    /* The commit log: the journal's commits that some replica here has yet to apply (rule 5). A
     * head applies a commit as soon as the journal brings it. Any other replica must wait until its
     * log says where among the partition's other entries the commit belongs. */
    LIST(logged_commit) commits;
    slice queue_commit; /* For a rescue: the last Wire__Commit that had the queue of batches. */
} shard_state;

void state_init(shard_state *self, const shard_config *config, outbox *out);

/* Replays a Begin record. Only the first makes the store. */
corf_status state_begin(shard_state *self, const Wire__Begin *record);

/* The global step has moved without commits, as it does outside SYNC. */
void state_take_step(shard_state *self, uint64_t step);

/* Starts again at `step` with no rows, replicas, staged pushes or sequence numbers (rule 17). The
 * tables and the writers stay, as new. No snapshot may be open, here and in state_free(). */
corf_status state_reset(shard_state *self, uint32_t partitions, uint64_t step);
void state_free(shard_state *self);

/* Keeps a copy of the commit, which is the record that the shard is replaying. */
corf_status state_add_commit(shard_state *self, const Wire__Commit *commit);

/* The first commit in the commit log after that journal position, or NULL. */
const logged_commit *state_commit_after(const shard_state *self, uint64_t position);

/* Forgets the retired writers whose pushes no commit in the commit log can name. */
void state_purge_writers(shard_state *self);

/* Drops the commits that every replica has applied (rule 5), and then purges the writers. */
void state_trim_commits(shard_state *self);

/* The oldest commit that some head has yet to apply. Unless the shard is broken, that is NULL once
 * each journal record has been replayed. */
const logged_commit *state_next_commit(const shard_state *self);

/* Asks whether the machine has the memory for a write of so many bytes. */
corf_status state_check_room(shard_state *self, size_t bytes);

/* Blames a writer for an overflow, if there was one. Every replica comes to the same result, so
 * only the partition's head takes note of it. */
void state_note_overflow(shard_state *self, writer *writer, store_overflow overflow);
