/* Draining a server: it is left out of the plan, and dismissed once it holds nothing. */
#pragma once

#include "coordinator/membership/departures.h"

typedef struct job_draining {
    job *job;
    roster *roster;
    placement *placement;
    job_checkpoints *checkpoints;
    job_departures *departures;
} job_draining;

/* Begins a drain that the server has asked for, since it was told to terminate. */
void draining_begin(job_draining *self, server_member *server);

/* Begins one that an operator has asked for, unless the other servers could not take it. */
corf_status draining_order(job_draining *self, server_member *server);

/* The others have no room for a server's partitions. If it is draining, a kill may follow, so the
 * job takes a checkpoint. */
void draining_note_no_room(job_draining *self, const server_member *server);
void draining_reconcile(job_draining *self);

/* Appends what the drain of a server waits for. */
void draining_explain(const job_draining *self, const member *server, char text[REASON_SIZE]);
