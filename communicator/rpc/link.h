/* The way to one shard: its RPCs in the order of their ids, under a sliding window. When the shard
 * has missed one, all that are unanswered are sent again, which is Go-Back-N. Sequence numbers make
 * the repeats harmless. */
#pragma once

#include "common/protocol/window.h"
#include "communicator/core/core.h"
#include "communicator/rpc/rpc.h"
#include "communicator/rpc/write.h"

typedef struct shard_link {
    comm_core *core;
    peer_id peer;
    uint64_t server; /* Its incarnation, or 0 if the link is closed. */
    uint32_t worker;
    uint64_t serial; /* Counts how often the link has been opened. */
    char name[NAME_SIZE], address[ADDRESS_SIZE];
    rpc *first, *last, *unsent;
    window window;
    char last_news[REASON_SIZE]; /* Why it may be silent, for the message of a time-out. */
    cache_slots cache;
    uint64_t last_update; /* The id of an update whose result no later reply has given yet, or 0. */
    uint64_t bytes_sent, bytes_received; /* Of frames, to and from all shards that it has led to. */
} shard_link;

/* `link` is zeroed, or has been closed. */
void link_open(shard_link *link, comm_core *core, peer_id peer, const Wire__Shard *shard);

/* Hangs up. Its RPCs must have been recalled. */
void link_close(shard_link *link);

/* Appends an RPC under this id, and sends what the window has room for. */
void link_submit(shard_link *link, rpc *request, uint64_t id, nanoseconds now);
void link_transmit(shard_link *link, nanoseconds now);

/* Takes off an RPC of reads that have all been cancelled. */
void link_cancel(shard_link *link, const rpc *request);

/* Takes off the RPCs from the first on that has a segment for another link, and returns them as a
 * list. `heads` has the link of each partition. If it is NULL, all are taken. */
rpc *link_recall(shard_link *link, const uint32_t *heads);

/* Takes any packet from its peer. If that answers an RPC, this takes it off and returns it, with
 * its reply in `memory`. The caller then frees it, and calls link_transmit(). */
rpc *link_receive(shard_link *link, const packet *received, arena *memory,
                  const Wire__Reply **reply, nanoseconds now);

/* Sends a copy of a step's report behind the link's writes. It is no RPC, and may be lost. */
void link_send_relay(shard_link *link, Wire__Relay copy, slice segments);

/* Sends a probe if one is due, and returns when to call again. */
nanoseconds link_tick(shard_link *link, nanoseconds now);

/* Puts the shard's name and address before this thread's error message. */
corf_status link_blame(const shard_link *link, corf_status status);
