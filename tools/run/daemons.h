/* The coordinator and the servers of a run, as children of the supervisor: their command lines,
 * their process ids, and how often each has been restarted. */
#pragma once

#include "tools/run/context.h"

enum { ADDRESS_SIZE = 300 };

typedef struct daemon_process {
    char name[24];
    pid_t id; /* It is 0 while the daemon is not running. */
    uint32_t restarts;
} daemon_process;

typedef struct daemons {
    const run_plan *plan;
    const char *folder;         /* It holds the coordinator's state and the spilled rows. */
    char address[ADDRESS_SIZE]; /* It is empty until the first coordinator has announced it. */
    int announcements;          /* The coordinator's stdout, or -1 once that has closed. */
    bool has_stopped;           /* The coordinator has exited with success. */
    daemon_process coordinator;
    struct {
        daemon_process items[CORF_MAX_PARTITIONS];
        uint32_t count; /* So many have been started. */
    } servers;
} daemons;

void daemons_init(daemons *self, const run_plan *plan, const char *folder);

/* Starts a daemon that is not running. A second coordinator listens where the first did and resumes
 * its job, and a server comes back under its old name. */
corf_status daemons_start(daemons *self, daemon_process *daemon);

/* Starts new servers until `count` have been started. The address must be known. */
corf_status daemons_start_servers(daemons *self, uint32_t count);

/* Learns the coordinator's address. Call it when `announcements` is readable. */
void daemons_read_announcement(daemons *self);

/* Records that a child has ended, and returns the daemon that it was, or NULL. */
daemon_process *daemons_note_exit(daemons *self, pid_t child, int exit_status);

/* Whether a daemon that has failed has a restart left. It counts that, and tells the user. */
bool daemons_claim_restart(const daemons *self, daemon_process *daemon, int exit_status);

/* Kills the process if it is one of the servers. */
void daemons_kill_server(daemons *self, pid_t process);

/* Kills and forgets the coordinator, and sends the servers SIGTERM, so that they save alone. */
void daemons_begin_rescue(daemons *self);

bool daemons_have_servers(const daemons *self);
