/* A whole job in one thread, on the simulator's time and network, that is over in about a
 * millisecond. Unlike the simulator it expects nothing of its members, so it can be lied to. */
#pragma once

#include "tests/sim/sim_driver.h"

enum { ACTORS = 2 };

/* What both trainers do between joining and stopping. They check what they read. */
typedef struct scenario {
    const char *name;
    corf_status (*run)(corf_comm *comm, int actor);
    uint32_t replicas;
    bool only_sync;
} scenario;

extern const scenario scenarios[];
extern const size_t scenario_count;

typedef enum recipient { TO_SHARD, TO_COORDINATOR, TO_COMMUNICATOR } recipient;

/* May replace the packet's slices. What a restarted coordinator reads from its disk comes here too,
 * as headers. */
typedef void meddler(recipient to, packet *message);

/* Gives how each trainer ended. `meddle` may be NULL. The first trainer's driver is watched. */
void mini_cluster_run(const scenario *chosen, corf_mode mode, meddler *meddle,
                      failure outcomes[ACTORS]);

/* For the second trainer's part in a scenario. A job begins with two servers. */
void mini_cluster_add_server(void);
void mini_cluster_kill_server(int number);
void mini_cluster_restart_coordinator(void);

/* ---- Between mini_cluster.c and daemons.c ---- */

#define MINI_CLUSTER_COORDINATOR "coordinator:7400"

/* A copy of the packet as the meddler has left it, for packet_drop(). */
packet mini_cluster_meddled(recipient to, const packet *received);

void daemons_begin(uint32_t replicas);
void daemons_end(void);
