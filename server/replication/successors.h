/* The connections to the shards that come next in some chain, each with a queue of log entries.
 *
 * An entry stays in its queue until the successor confirms that the rest of the chain has it. After
 * a loss, all that are unconfirmed are sent again, from the oldest on (go-back-N). */
#pragma once

#include "common/naming/address.h"
#include "common/protocol/window.h"
#include "server/state/replicas.h"

/* A log entry, or a part of a snapshot, ready to be sent. In a list, it holds its slices. */
typedef struct packed_entry {
    Wire__LogEntry__Kind kind;
    slice header; /* A Wire__LogEntry. */
    payload payload;
    uint64_t growth; /* The bytes of the new rows that it makes. */
    uint64_t id;     /* In a queue: its RPC's id. */
    uint32_t mark;   /* In a queue: the window's mark when it was last sent. */
} packed_entry;

typedef LIST(packed_entry) entry_list;

typedef struct successor {
    shard_id id; /* Its server is 0 while the connection is unused. */
    peer_id peer;
    char address[ADDRESS_SIZE];
    entry_list queue;
    window window;         /* Its messages are the first entries of the queue. */
    uint64_t growth;       /* The growth of all entries in the queue. */
    size_t snapshot_bytes; /* The bytes of values in the parts of snapshots in the queue. */
    uint32_t refusals;     /* How often in a row it has refused the oldest entry. */
} successor;

typedef struct successor_set {
    shard_context *context;
    LIST(successor) list; /* The first is peer 1, since peer 0 is the coordinator. */
    uint64_t last_id;
} successor_set;

void packed_entry_drop(packed_entry *entry);

/* Frees everything, and leaves the list empty. */
void entry_list_clear(entry_list *list);

/* The result lasts until a successor is added. */
static inline successor *successors_at(const successor_set *self, peer_id peer)
{
    ASSERT(peer > 0 && peer <= self->list.count);
    return &self->list.items[peer - 1];
}

/* Finds the shard's peer number, and gives it one if it has none. */
corf_status successors_add(successor_set *self, const Wire__Shard *shard, peer_id *peer);

/* Closes the connection, and frees its peer number. */
void successors_remove(successor_set *self, successor *next);

/* Queues an entry with references of its own, and flushes. If memory is out, the shard breaks. */
void successors_send(successor_set *self, peer_id peer, const packed_entry *entry);

/* Sends as much of the queue as the window allows. */
void successors_flush(successor_set *self, successor *next);

/* Takes a packet, whose header is `reply` if it is one, and repeats what that shows to be lost.
 * Returns the entry that the reply is about, which is still in the queue, or NULL. */
const packed_entry *successors_receive(successor_set *self, successor *next, const packet *received,
                                       const Wire__Reply *reply);

/* Moves a confirmed entry from the queue to the caller. That makes room for successors_flush(). */
packed_entry successors_dequeue(successor_set *self, successor *next, const packed_entry *entry);

/* Moves all but the first `kept` entries of the queue to the end of `recalled`. */
corf_status successors_recall(successor_set *self, successor *next, size_t kept,
                              entry_list *recalled);

/* Probes the successors whose answers are overdue, and returns when to call again. */
nanoseconds successors_tick(successor_set *self);

/* The server of a successor that stays silent or keeps refusing, or 0 (rule 21). */
uint64_t successors_unreachable(const successor_set *self);

/* Drops what is queued, and keeps the connections. */
void successors_clear(successor_set *self);
