/* Every write from its acceptance to its acknowledgement. This is a write-behind queue with write
 * combining, and its bound on bytes is the back-pressure on pushes.
 *
 * A write may be merged only while it is queued. Once it is numbered it is never changed, or its
 * repeat would differ from it (rule 22), and never given up, or its gap would block all later
 * writes (rule 6). */
#pragma once

#include "communicator/rpc/router.h"

/* One table's writes that have not been dispatched, oldest first. */
typedef struct table_queue {
    write_op *first, *last;
    size_t in_flight; /* How many of its writes are dispatched and not acknowledged. */
    bool is_listed;   /* It is among those that may hold writes. */
    struct table_queue *next_listed;
} table_queue;

typedef struct write_queue {
    router *router;
    write_op *oldest, *newest; /* All that are not acknowledged, in the order of their serials. */
    table_queue *listed;
    uint64_t last_serial;
    size_t bytes, in_flight;
    size_t least_answered_bytes; /* From this size on, a dense push may ask for the new values. */
} write_queue;

/* The writes of one call. Whoever takes one leaves NULL in its place. */
typedef struct write_group {
    write_op **items;
    size_t count;
} write_group;

static inline write_op *write_group_take(write_op **item)
{
    write_op *write = *item;
    *item = NULL;
    return write;
}

void write_queue_init(write_queue *writes, router *routes);

/* Waits until there is room for these writes. */
corf_status write_queue_make_room(write_queue *writes, waiter *waiting, write_group group);

/* These take the write, and give it the next serial. It goes at once, or waits in its table's queue
 * for write_queue_release(). */
void write_queue_send(write_queue *writes, table_queue *queue, write_op *write);
void write_queue_hold(write_queue *writes, table_queue *queue, write_op *write);

/* Sums a table's queued pushes, `most_merged` at a time, and sends them until `most_in_flight` of
 * its writes are out. */
void write_queue_release(write_queue *writes, table_queue *queue, size_t most_merged,
                         size_t most_in_flight);

/* Sends all queued pushes, as one sum for each table. It visits no table that has been idle. */
void write_queue_release_all(write_queue *writes);

/* Frees a write that has been acknowledged. */
void write_queue_retire(write_queue *writes, write_op *write);

/* These free the writes that have not been dispatched, or all. For the second, the router must have
 * taken them off their links. */
void write_queue_drop_held(write_queue *writes);
void write_queue_drop_all(write_queue *writes);

/* Whether all writes up to this serial are acknowledged, and waiting for that. */
bool write_queue_is_done(const write_queue *writes, uint64_t serial);
corf_status write_queue_await(const write_queue *writes, waiter *waiting, uint64_t serial);

/* Waits for the write with this serial, but not for those before it. */
corf_status write_queue_await_only(const write_queue *writes, waiter *waiting, uint64_t serial);
