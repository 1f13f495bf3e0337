/* The coordinator and the servers of a run. */
#ifndef CORF_TOOLS_RUN_DAEMONS_H
#define CORF_TOOLS_RUN_DAEMONS_H

#include "tools/run/run.h"

enum { ADDRESS_SIZE = 300 };

typedef struct daemons {
    const run_plan *plan;
    const char *folder;         /* for the coordinator's state and the servers' spilled rows */
    char address[ADDRESS_SIZE]; /* empty until the first coordinator has announced it */
    int announcements;          /* the coordinator's stdout; -1 once that has closed */
    pid_t coordinator;          /* 0 when it is not running */
    uint32_t servers_started;
    pid_t servers[CORF_MAX_PARTITIONS]; /* likewise */
} daemons;

/* A later one listens where the first did, and resumes its job. */
corf_status daemons_start_coordinator(daemons *daemons);

/* Call when `announcements` is readable. */
void daemons_read_announcement(daemons *daemons);

/* Starts servers until `count` have been started. Needs the address. */
corf_status daemons_start_servers(daemons *daemons, uint32_t count);

/* Starts one, or starts it again under its old name. */
corf_status daemons_start_server(daemons *daemons, uint32_t number);

/* The number of the server that this process is, or -1. */
int daemons_find_server(const daemons *daemons, pid_t process);

#endif
