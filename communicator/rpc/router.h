/* Client-side routing. The router knows which link leads to the head of each partition. It has
 * operations packed into RPCs for those links, numbers them, and gives each reply to its
 * operations. When a new map moves a head, the unanswered RPCs go to the new one under their old
 * sequence numbers, which is all that a failover means here. */
#pragma once

#include "communicator/core/waiter.h"
#include "communicator/rpc/bundle.h"
#include "communicator/rpc/link.h"

/* How many of this member's updates a shard has reported as overflowing. A shard counts them for as
 * long as it lives, which may be longer than a link to it. */
typedef struct overflow_count {
    uint64_t server;
    uint32_t worker;
    uint64_t count;
} overflow_count;

/* How many keys of the latest contribution have been sent. */
typedef struct staged_counts {
    uint64_t contribution;
    uint64_t *keys; /* By partition. */
} staged_counts;

typedef struct router {
    comm_core *core;
    uint32_t partitions;    /* 0 until the first map. */
    uint32_t *heads;        /* By partition: the index of a link. */
    run_list runs;          /* The same, as runs of partitions. */
    uint64_t *sequences;    /* By partition: the number of the last write. */
    LIST(shard_link) links; /* They never move, because packets in the outbox point into them. */
    staged_counts staged;
    bundle unsent;
    nanoseconds send_at; /* When `unsent` is due, unless it is empty. */
    uint64_t rpc_count, write_count;
    uint64_t flush_count; /* Values that were read before a flush may be too old after it. */
    remote_table *last_updated;
    LIST(overflow_count) overflows; /* Only of the shards that have had any. */
} router;

/* Follows a packed Map, unless it is no newer than the last. */
corf_status router_take_map(router *self, slice packed);

/* Dispatches an operation, which stays its caller's. It leaves at the next tick, and so when the
 * call waits or returns, in the same messages as all others that have been dispatched by then.
 *
 * A staged write lingers for a moment, as in Nagle's algorithm, because the rest of its step is
 * likely to follow and it has no effect until then. Any other operation takes it along. */
void router_send_write(router *self, write_op *write);
void router_send_read(router *self, read_op *read);

/* Puts all that has been dispatched on the links now. router_wait() does so too. */
void router_send_now(router *self);

/* Takes a read off its links, if it is still there, and frees it. Takes NULL. */
void router_cancel(router *self, read_op *read);

/* As wait_more(), and a time-out names the server that has owed an answer for longest. */
corf_status router_wait(router *self, waiter *waiting);

/* Waits for all replies to a read, and returns its result. */
corf_status router_await_read(router *self, waiter *waiting, const read_op *read);

/* Remembers the clocks that an answered read of values has seen, for the next push to name. */
void router_note_pull(const router *self, const read_op *read);

void router_note_flush(router *self);

/* Takes a packet from a shard, and returns the writes that it completes, as a list. If there are
 * any, the caller retires them, and then calls router_resume() to use the room in the window. */
operation *router_receive(router *self, const packet *received, nanoseconds now);
void router_resume(router *self, const packet *received, nanoseconds now);

nanoseconds router_tick(router *self, nanoseconds now);

/* After a rollback, takes all writes off the links, restarts their numbers, and sends every read
 * again. The caller discards the writes. */
void router_restart(router *self);

/* After a flush, asks each shard that has not yet given the result of its last update, and fails if
 * a row has overflowed. It waits a second at most, and a shard that stays silent is no failure. */
corf_status router_collect_overflows(router *self);

/* The lowest partition that a link's shard heads, or `partitions` if it heads none. */
uint32_t router_first_partition(const router *self, uint32_t link);

/* Takes all RPCs off the links. Their operations can be freed afterwards. */
void router_free(router *self);
