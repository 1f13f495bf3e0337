/* The failure detector: a member is evicted when its connection has closed, or its heartbeats have
 * stopped for too long. Whether a live trainer is getting on is judged by its own communicator,
 * against progress/timeouts.h. */
#pragma once

#include "coordinator/membership/departures.h"
#include "coordinator/membership/views.h"

typedef struct job_health {
    job *job;
    roster *roster;
    const placement *placement;
    job_views *views;
    job_departures *departures;
    nanoseconds swept_at, sweep_at; /* the last sweep, and when the next is due */
} job_health;

/* Counts silence from now, as at the start. */
void health_restart(job_health *self);

/* Takes PACKET_CLOSED or PACKET_MOVING. Part of a message is a sign of its sender's life. */
void health_hear_connection(job_health *self, const packet *event);

/* Evicts the members whose time is up, and sets `sweep_at`. */
void health_sweep(job_health *self);

/* Tells a member whether another one is alive. */
corf_status health_serve_probe(job_health *self, member_request *request);
