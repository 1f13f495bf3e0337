/* A write: its values, and the message that carries each shard's share of them. Once it has its
 * sequence numbers it never changes, so a retransmission is idempotent. */
#pragma once

#include "communicator/rpc/mirror.h"

typedef struct write_op write_op;

/* Where a write stands in its write queue (tables/write_queue.h), which alone changes this. */
typedef struct queue_node {
    write_op *older, *newer; /* Among all that are not acknowledged. */
    write_op *const *oldest; /* The head of that list. Shards may forget what is before it. */
    struct table_queue *table_queue;
    write_op *next_queued;
} queue_node;

/* Its maker fills in the values, the header's own fields, `lr`, `rate` and `is_large`. */
struct write_op {
    operation op;
    Wire__Write header;    /* What the messages of all its RPCs share. */
    uint64_t serial, step; /* Its queue gives it these. */
    double lr;
    double rate;   /* The handle's learning rate, before the schedule. */
    bool is_large; /* Some value is at least LARGE_FLOAT. */
    bool is_rejected;
    mirror *mirror; /* Its table's. */
    queue_node node;
};

static inline write_op *piece_write(const piece *part)
{
    ASSERT(part->operation->is_write);
    return (write_op *)part->operation;
}

/* Whether two writes with keys, and of one type, can be in one message. */
static inline bool write_shares_header(const write_op *a, const write_op *b)
{
    return a->header.kind == b->header.kind && a->header.contribution == b->header.contribution &&
           !a->header.answer && !b->header.answer;
}

/* Makes one with room for its values, for operation_free(). Needs no lock. */
corf_status write_new(remote_table *table, mirror *blocks, plan *keys, Wire__Write__Kind kind,
                      write_op **result);

/* Whether it is a push, or GEO's changes. */
static inline bool write_is_gradient(const write_op *write)
{
    Wire__Write__Kind kind = write->header.kind;
    return kind == WIRE__WRITE__KIND__PUSH || kind == WIRE__WRITE__KIND__ADD;
}

/* Whether it adds to rows, and so may make one overflow. */
static inline bool write_is_update(const write_op *write)
{
    return write_is_gradient(write) || write->header.kind == WIRE__WRITE__KIND__CLICKS;
}

/* Just before it is dispatched, rounds its values to its type. A dense push of at least
 * `least_answered_bytes` may then ask for the new blocks. */
void write_pack(write_op *write, size_t least_answered_bytes);

/* Gives the header of a message that has this write among others. */
Wire__Write write_header(const write_op *write);

/* Fills in a piece's fragment, and lends its values. */
slice write_encode(const piece *part, fragment *request);

/* Takes in an acknowledgement. Fails for the first that rejects the write, and for no later one. */
corf_status write_decode(const piece *part, const Wire__Reply *reply, const packet *received);
