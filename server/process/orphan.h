/* What a server does for its rows when it has to end, and no coordinator has saved them. Only the
 * main thread calls these. */
#ifndef CORF_SERVER_ORPHAN_H
#define CORF_SERVER_ORPHAN_H

#include "server/rescue.h"

typedef enum orphan_phase {
    ORPHAN_SERVING,
    ORPHAN_WRITING,
    ORPHAN_WAITING, /* its own rows are on disk, and some other server's are not */
    ORPHAN_SAFE,    /* a checkpoint has them, or the job has gone on without them */
    ORPHAN_FAILED,
} orphan_phase;

/* The caller fills in the first four, and zeroes the rest. */
typedef struct orphan {
    const char *dir;
    uint64_t incarnation;
    worker *const *workers;
    uint32_t worker_count;
    orphan_phase phase;
    rescue *rescue;
    failure incomplete; /* why there is no checkpoint yet */
} orphan;

/* Stops serving and begins to save, unless it has already, or the job does not need that. */
void orphan_save(orphan *self);

/* Follows the writing, and then tries to complete the checkpoint. Call it now and then. */
void orphan_attend(orphan *self);

/* The coordinator is back: takes back what was saved, and serves again. */
corf_status orphan_resume(orphan *self);

/* Gives up any writing, and logs what will be left behind if that is no checkpoint. */
void orphan_end(orphan *self);

#endif
