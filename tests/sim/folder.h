/* --checkpoint-dir, in memory: what the archivist, the publisher and a rescue do. */
#ifndef CORF_TESTS_SIM_FOLDER_H
#define CORF_TESTS_SIM_FOLDER_H

#include "server/archive.h"
#include "tests/sim/world.h"

struct shard;

enum { FOLDER_IDENTITY = 7 };

void folder_begin(void);
void folder_end(void);

/* It lasts as long as the world, and sets `tick` when it has news. */
archive *folder_archive(timer *tick);

/* A fault: the next part or manifest cannot be written, or takes long, or the checkpoints so far
 * are lost. Only for a job that is not to be rolled back. */
void folder_upset(void);
void folder_purge(void);
void folder_mend(void);

/* Whether the part that this archive is writing has left its server no memory for writes. */
bool folder_starves(const archive *writing);

/* How long the coordinator's next chore takes. */
nanoseconds folder_delay(void);

/* Expects every part that the manifest lists to be whole. */
corf_status folder_publish(slice packed);

/* Whether a checkpoint and those that it builds on are still there. */
corf_status folder_verify(uint64_t checkpoint);

void folder_store_progress(slice packed);

/* A server's part in a rescue, and making a checkpoint of all such parts. */
void folder_rescue(struct shard *of, uint32_t workers);
void folder_complete_rescue(void);

void folder_remove_partial(void);

/* Empty if there is none. */
slice folder_latest(void);

#endif
