/* The requests that need no membership: the status, draining a server, and stopping the job. Each
 * waits until it can be answered, most of them for a usage poll first. */
#pragma once

#include "coordinator/control/modules.h"

typedef struct admin_request {
    peer_id peer;
    uint32_t channel;
    uint64_t number;
    Wire__Request__WhatCase kind;
    uint64_t poll;        /* the journal position to wait for */
    nanoseconds deadline; /* of that wait */
    bool scrubs;          /* a status that also compares the replicas */
    uint64_t server;      /* to be drained */
    bool is_unchecked;    /* a drain, or a stop of a job that cannot save, that awaits its poll */
} admin_request;

typedef struct job_admin {
    job_modules *modules;
    LIST(admin_request) requests;
    admin_request shell; /* has a kind while the shell itself waits for the status */
} job_admin;

/* Returns whether the request is a new one. */
bool admin_receive(job_admin *self, peer_id peer, const Wire__Request *message);
void admin_forget_peer(job_admin *self, peer_id peer);

/* Begins or refuses the drains and stops whose polls are in. Returns whether it began a stop. */
bool admin_check_requests(job_admin *self);

/* Answers the requests that are done. */
void admin_answer_requests(job_admin *self);

/* Fails the requests to stop with this thread's error message. */
void admin_refuse_stops(job_admin *self, corf_status status);
bool admin_wants_scrub(const job_admin *self);

/* coordinator.h has their contracts. */
bool admin_poll_status(job_admin *self, bool asks);
slice admin_take_status(job_admin *self);
