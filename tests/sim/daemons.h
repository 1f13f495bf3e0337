/* The shells of the coordinator and the servers, around the protocol logic that ships. */
#pragma once

#include "coordinator/coordinator.h"
#include "tests/sim/world.h"

#define COORDINATOR_ADDRESS "coordinator:7400"

enum { MOST_SIMULATED_WORKERS = 3 };

/* ---- coordinator_process.c ---- */

/* Starts it, with an empty disk, after `delay`. */
void coordinator_process_begin(const job_config *config, nanoseconds delay);

/* NULL while it is down. */
process *coordinator_process(void);

/* Also NULL while it is paused. */
const struct job_modules *coordinator_process_job(void);
bool coordinator_process_is_reconciled(void);

/* Of the last map that it has sent. */
uint64_t coordinator_process_epoch(void);

/* Kills it, now or between a write to its disk and the sending that follows, and restarts it. */
void coordinator_process_crash(nanoseconds down_for);

/* Asks it to end the job, if it is up. With a checkpoint folder, it may be lost for good instead.
 */
void coordinator_process_stop(void);

bool coordinator_process_has_exited(void);
bool coordinator_process_has_vanished(void);

/* ---- server_process.c ---- */

typedef struct server server;

/* `exited` is told whether the coordinator has let it go. */
server *server_begin(uint32_t number, uint32_t workers, bool has_folder,
                     void (*exited)(void *subject, bool released), void *subject);

process *server_process(server *self);
bool server_is_member(const server *self);
bool server_is_draining(const server *self);
void server_drain(server *self);
void server_starve(server *self, nanoseconds until);
void server_crash(server *self);
