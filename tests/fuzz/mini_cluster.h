/* A whole job in one thread, on the simulator's time and network, that is over in about a
 * millisecond. Unlike the simulator it expects nothing of its members, so it can be lied to. */
#ifndef CORF_TESTS_FUZZ_MINIATURE_H
#define CORF_TESTS_FUZZ_MINIATURE_H

#include "tests/sim/sim_driver.h"

enum { ACTORS = 2 };

/* What both trainers do between joining and stopping. They check what they read. */
typedef struct play {
    const char *name;
    corf_status (*run)(corf_comm *comm, int actor);
    uint32_t replicas;
    bool only_sync;
} play;

extern const play plays[];
extern const size_t play_count;

typedef enum recipient { TO_SHARD, TO_COORDINATOR, TO_COMMUNICATOR } recipient;

/* May replace the packet's slices. What a restarted coordinator reads from its disk comes here too,
 * as headers. */
typedef void meddler(recipient to, packet *message);

/* Gives how each trainer ended. `meddle` may be NULL. The first trainer's driver is watched. */
void miniature_run(const play *chosen, corf_mode mode, meddler *meddle, failure outcomes[ACTORS]);

/* For the second trainer's part in a play. A job begins with two servers. */
void miniature_add_server(void);
void miniature_kill_server(int number);
void miniature_restart_coordinator(void);

/* ---- Between miniature.c and daemons.c ---- */

#define MINIATURE_COORDINATOR "coordinator:7400"

/* A copy of the packet as the meddler has left it, for packet_drop(). */
packet miniature_meddled(recipient to, const packet *received);

void daemons_begin(uint32_t replicas);
void daemons_end(void);

#endif
