/* A worker thread: the shell around one shard, with a listener of its own. */
#ifndef CORF_SERVER_WORKER_H
#define CORF_SERVER_WORKER_H

#include "common/address.h"

typedef struct worker worker;

/* Listens on `at`, whose port is filled in if it was 0. `coordinator` must outlast the worker. */
corf_status worker_new(uint64_t incarnation, uint32_t index, const char *coordinator, endpoint *at,
                       worker **made);

corf_status worker_start(worker *self);

/* Ends the thread, if it was started. Takes NULL. */
void worker_free(worker *self);

#endif
