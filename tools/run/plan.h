/* What the user has asked of `corf run` or `corf local`. The command fills it in, and it does not
 * change after that. parent.h describes the processes that carry it out. */
#pragma once

#include "common/base/base.h"

#include <limits.h>
#include <sys/types.h>

enum { MOST_FORWARDED = 32 };

typedef struct daemon_plan {
    char path[PATH_MAX];
    char *forwarded[MOST_FORWARDED + 1]; /* The user's options for this daemon, then NULL. */
} daemon_plan;

typedef struct run_plan {
    uint32_t servers, trainers, max_restarts;
    bool once, exits_when_done, no_save;
    bool outlives_servers; /* The job has replicas or checkpoints. */
    bool servers_spill;    /* The servers have a --memory, and so need a folder. */
    double grace;
    const char *listen, *data_dir, *checkpoint_dir;
    char fallback_dir[PATH_MAX]; /* Tables that nothing has saved go here, unless it is empty. */
    daemon_plan coordinator, server;
    /* The trainers' command. If it is NULL, the run prints the coordinator's address, and ends when
     * its standard input does. */
    char **command;
    pid_t owner; /* If it is not 0, the run ends with this process, which has started it. */
} run_plan;

/* The folder that is meant to take the job's last checkpoint, or NULL if none is wanted. */
static inline const char *plan_save_folder(const run_plan *plan)
{
    if (plan->checkpoint_dir)
        return plan->checkpoint_dir;
    return *plan->fallback_dir ? plan->fallback_dir : NULL;
}
