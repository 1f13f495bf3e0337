/* A worker thread: the event loop around one shard, with a listener of its own. Workers share no
 * lock on the path of a request (shared-nothing). Only the main thread calls these functions. */
#pragma once

#include "common/auth/security.h"
#include "server/process/memory_plan.h"
#include "server/shard.h"

typedef struct worker worker;

/* What it points at must outlast the worker. */
typedef struct worker_config {
    uint64_t incarnation;
    uint32_t index, count;
    const char *coordinator;
    const char *checkpoint_dir, *spare_dir; /* Either may be NULL. */
    const security *security;
    const memory_plan *memory;
} worker_config;

/* Listens on `at`, whose port is filled in if it was 0. */
corf_status worker_new(const worker_config *config, endpoint *at, worker **result);

corf_status worker_start(worker *self);

/* Ends the thread, if it runs, and lends the shard to the caller until the next worker_start(). */
shard *worker_pause(worker *self);

/* Ends the thread, if it was started. Takes NULL. */
void worker_free(worker *self);
