/* One read, write or log entry on its way through the shard, from the packet to the reply. The
 * dispatcher (requests.h) fills in what has come, and the handler of its kind fills in the rest. */
#pragma once

#include "server/serve/parking.h"
#include "server/state/writers.h"

typedef struct shard_request {
    parked_request wait; /* The packet, and what it has waited for or must wait for. */
    bool must_wait;
    const Wire__Envelope *envelope;
    const Wire__RpcHeader *rpc;
    const Wire__Read *read; /* Exactly one of these three is set. */
    const Wire__Write *write;
    const Wire__Replicate *replicate;
    const Wire__LogEntry *entry; /* Unpacked from `replicate`. */
    payload payload;
    cached_keys *cached; /* The keys that a write names in place of its own, or NULL. */
    writer *writer;      /* NULL for a log entry. */
    shard_table *table;  /* NULL for a log entry without keys. */

    Wire__Reply reply;
    packet answer;    /* The reply's peer and frames. */
    bool needs_chain; /* The reply says that every later replica has all that this one has. */
    slice floats;     /* The values of a write that came as halves. The request owns it. */
} shard_request;
