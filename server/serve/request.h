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
    const Wire__Read *read; /* Exactly one of these four is set. */
    const Wire__Write *write;
    const Wire__Relay *relay;
    const Wire__Replicate *replicate;
    const Wire__LogEntry *entry; /* Unpacked from `replicate`. */
    payload payload;
    writer *writer; /* NULL for a log entry. */
    arena *memory;  /* It lasts until the reply has been packed. */

    Wire__Reply reply;
    packet answer;    /* The reply's peer and frames. */
    slice lists;      /* What a read's reply has for each fragment. The request owns it. */
    bool needs_chain; /* The reply says that every later replica has all that this one has. */

    /* A write's payload is made of these, which the request owns: its keys with those from the key
     * cache, a copy of its first frame for the head's decisions, and values that came as halves. */
    slice keys, decisions, floats;
} shard_request;
