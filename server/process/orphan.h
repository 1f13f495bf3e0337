/* What a server does for its rows when it has to end, and no coordinator has saved them. This is
 * its part in a rescue (common/checkpoint/rescue_folder.h): the workers stop serving, and each
 * shard's rows are written by a thread of their own. Only the main thread calls these functions. */
#pragma once

#include "common/checkpoint/files.h"
#include "server/process/worker.h"

typedef enum orphan_phase {
    ORPHAN_SERVING,
    ORPHAN_WRITING,
    ORPHAN_WAITING, /* Its own rows are on disk, and some other server's are not. */
    ORPHAN_SAFE,    /* A checkpoint has them, or the job has gone on without them. */
    ORPHAN_FAILED,
} orphan_phase;

/* The caller fills in the first five fields, and zeroes the rest. */
typedef struct orphan {
    const char *dir, *spare_dir;
    uint64_t incarnation;
    worker *const *workers;
    uint32_t worker_count;

    orphan_phase phase;
    file_path folder;           /* Whichever of the two folders it saves in. */
    file_path parts_folder;     /* Where in it the parts are written. */
    failure incomplete;         /* Why there is no checkpoint yet. */
    struct shard_saver *savers; /* One for each worker, or NULL. */
    uint32_t started, finished; /* These count the savers. */
    int lock;                   /* The folder's lock while there are savers, or -1. */
    atomic_bool is_interrupted;
} orphan;

/* Stops serving and begins to save, unless it has already, or the job does not need that. */
void orphan_save(orphan *self);

/* Follows the writing, and then tries to complete the checkpoint. Call it now and then. */
void orphan_tick(orphan *self);

/* The coordinator is back. Withdraws what was saved, and serves again. */
corf_status orphan_resume(orphan *self);

/* Gives up any writing, and logs what will be left behind if that is no checkpoint. */
void orphan_end(orphan *self);
