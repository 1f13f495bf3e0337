/* --checkpoint-dir, in memory: what the checkpoint writer, the publisher and a rescue do. */
#pragma once

#include "server/state/checkpoint_store.h"
#include "tests/sim/world.h"

struct shard;

enum { FOLDER_IDENTITY = 7 };

void folder_begin(void);
void folder_end(void);

/* It lasts as long as the world, and sets `tick` when it has news. */
checkpoint_store *folder_checkpoint_store(timer *tick);

/* A fault: the next part or manifest cannot be written, or takes long, or the checkpoints so far
 * are lost. Only for a job that is not to be rolled back. */
void folder_upset(void);
void folder_purge(void);
void folder_mend(void);

/* Whether the part that this checkpoint store is writing has left its server no memory for writes.
 */
bool folder_starves(const checkpoint_store *writing);

/* How long the coordinator's next chore takes. */
nanoseconds folder_delay(void);

/* Expects every part that the manifest lists to be whole. */
corf_status folder_publish(slice packed);

/* Whether a checkpoint and those that it builds on are still there. */
corf_status folder_verify(uint64_t checkpoint);

void folder_store_progress(slice packed);

/* A server's part in a rescue, and making a checkpoint of all such parts. */
void folder_rescue(struct shard *rescued, uint32_t workers);
void folder_complete_rescue(void);

void folder_remove_partial(void);

/* Empty if there is none. */
slice folder_latest(void);
