/* Requests that cannot be executed yet. They wait for a journal record, for a commit, for rows from
 * the disk tier, for read leases to run out, or for a checkpoint to free some memory, while the
 * shard serves others.
 *
 * Any of them may be dropped when there are too many or they have waited too long. The sender's
 * probe then shows the loss, and it sends the request again. */
#pragma once

#include "server/state/tables.h"

typedef struct parked_request {
    packet packet;
    uint64_t id;
    uint64_t position; /* It waits until the journal has reached this. */
    uint64_t step;     /* It waits until this step is open. */
    nanoseconds until; /* It waits until this time. */
    uint64_t fetch;    /* If not 0, it waits for this store_fetch() too. */
    bool is_ordered;   /* Later requests on its connection must wait behind it. */
    nanoseconds arrived_at;
    nanoseconds since; /* When its sender was last known to be waiting for it. */
} parked_request;

typedef struct parking {
    const shard_context *context;
    const shard_tables *tables;
    LIST(parked_request) list; /* In the order of arrival. */
    size_t bytes;
    size_t ordered;  /* The number of ordered requests in the list. */
    size_t polled;   /* The number that may be able to go on without a new record. */
    nanoseconds due; /* The earliest `until` that is still to come, or 0. */
} parking;

/* Takes a reference of its own to the packet, unless it drops the request. */
void parking_add(parking *self, const parked_request *request);

/* Whether a request on this connection has to wait behind one that is parked. */
bool parking_blocks(const parking *self, peer_id peer);

/* Takes out each request that may be able to go on, and lends it to `retry`, which may park it
 * again. */
typedef void request_visitor(void *context, const parked_request *request);
void parking_retry(parking *self, request_visitor *retry, void *context);

/* Answers a probe: writes the ids of the connection's requests, and returns their number. */
size_t parking_probe(parking *self, peer_id peer, uint64_t *ids);

/* The store has been replaced, and knows nothing of the old one's fetches. */
void parking_forget_fetches(parking *self);
void parking_free(parking *self);
