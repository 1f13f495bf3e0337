/* A server's part in a rescue (common/rescue_folder.h): its workers stop serving, and each shard's
 * rows are written by a thread of their own. Only the main thread calls these. */
#ifndef CORF_SERVER_RESCUE_H
#define CORF_SERVER_RESCUE_H

#include "server/worker.h"

typedef struct rescue rescue;

/* Pauses the workers and begins to write. `dir` must outlast the rescue. */
corf_status rescue_start(const char *dir, worker *const *workers, uint32_t count, rescue **made);

/* CORF_OK while some part is being written, CORF_DONE when all are on disk, or a failure. */
corf_status rescue_outcome(rescue *self);

/* Gives up what is not written yet, and waits for the threads. With `withdraws`, it also removes
 * what is, as it must before the workers are started again. Takes NULL. */
corf_status rescue_free(rescue *self, bool withdraws);

#endif
