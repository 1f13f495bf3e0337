/* corf run: a private cluster, and trainers on it.
 *
 *   front                    the process that the user started        front.c
 *     witness                sees which signals the whole group gets  witness.c
 *     supervisor             starts, watches and restarts the rest    supervisor.c
 *       coordinator, servers                                          daemons.c
 *       keeper               one for each trainer                     trainers.c
 *         trainer
 *
 * The front and the supervisor each clear up when the other is killed, and a keeper ends whatever
 * its trainer leaves behind. Trainers are in the front's process group, so they have the terminal.
 * The rest are in the supervisor's, so they outlive a Ctrl-C, or a SIGKILL to the front's group. */
#ifndef CORF_TOOLS_RUN_RUN_H
#define CORF_TOOLS_RUN_RUN_H

#include "tools/run/chores.h"

#include <limits.h>
#include <signal.h>
#include <sys/types.h>

enum { MOST_FORWARDED = 32 };

typedef struct daemon_plan {
    char path[PATH_MAX];
    char *forwarded[MOST_FORWARDED + 1]; /* the user's options for it, ended by NULL */
} daemon_plan;

typedef struct run_plan {
    uint32_t servers, trainers, max_restarts;
    bool once, exits_when_done, no_save;
    bool outlives_servers; /* the job has replicas or checkpoints */
    bool servers_spill;
    double grace;
    const char *listen, *data_dir, *checkpoint_dir;
    char fallback_dir[PATH_MAX]; /* where tables go that nothing has saved; may be empty */
    daemon_plan coordinator, server;
    char **command; /* NULL: print the address instead, and end with the standard input */
    pid_t owner;    /* the front's parent, if the run ends with that; or 0 */
} run_plan;

/* What the front hands to the supervisor. */
typedef struct run_context {
    pid_t front, front_group;
    sigset_t signals;      /* those to act on; all are blocked */
    char folder[PATH_MAX]; /* the supervisor makes it; whichever of the two is left removes it */
} run_context;

/* The value of a signal that the front passes on, when the trainers have got it too. */
enum { SENT_TO_GROUP = 1 };

/* Each returns the exit status, once nothing that it started is left. */
int front_run(const run_plan *plan);
int supervise(const run_plan *plan, const run_context *context);

/* Ends every descendant and removes the run's folder. */
void clear_up(const run_context *context);

#endif
