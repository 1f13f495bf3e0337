/* What reads and writes have in common. An operation is one scatter-gather over the shards for one
 * table. Its keys are cut into segments, each within one partition, and consecutive segments for
 * the same shard travel together as one RPC. read.h and write.h extend it. */
#pragma once

#include "common/numeric/halves.h"
#include "communicator/rpc/key_cache.h"

/* A table's clock on one shard at the last pull, which tells how stale a gradient is. */
typedef struct pulled_clock {
    uint64_t link_serial; /* The clock counts only while the link has this serial. */
    uint64_t clock;
} pulled_clock;

/* What this layer knows of a table. */
typedef struct remote_table {
    uint32_t id, partitions;
    table_spec spec;
    _Atomic(corf_type) wire_type; /* It needs no lock. */
    buffer_pool *pool;
    pulled_clock *clocks; /* By link. */
    key_cache keys;
} remote_table;

typedef struct operation operation;

/* The part of an operation that travels in one message. It is on a link until it is answered. */
typedef struct rpc {
    struct rpc *next;
    operation *operation;
    uint64_t id;
    uint32_t link;
    size_t first_key, key_count;
    segment *segments;
    size_t segment_count;
    uint64_t clock; /* The table's on the shard, as a write last saw it or a reply gives it. */
    uint32_t mark;  /* The window's, when this was last sent. */
    bool is_in_flight, was_sent;
} rpc;

/* Each kind of operation is made in this much room, which its segments and RPCs follow. */
enum { OPERATION_BYTES = 456 };

struct operation {
    buffer *owner; /* Holds the operation, its segments and its RPCs. */
    remote_table *table;
    plan *plan;     /* If NULL, it has no keys, and goes to every partition. */
    uint32_t width; /* Floats for each key. */
    corf_type type; /* Of the values on the wire. */
    slice values;   /* To write, or as read, in the order of the plan. */
    segment *segments;
    rpc *rpcs; /* Each has the index of its first segment, so that it can be split in place. */
    size_t segment_count;
    bool is_write, is_dispatched;
    size_t unanswered;    /* How many of its RPCs are on links. */
    uint64_t write_index; /* How many writes had been dispatched by then, including this one. */
    nanoseconds dispatched_at;
};

#define EACH_RPC(item, op)                                                                         \
    for (rpc *item = (op)->rpcs; (item) < (op)->rpcs + (op)->segment_count;                        \
         (item) += (item)->segment_count)

/* Holds the plan, and zeroes the rest of the room. NULL when memory is out. Neither function needs
 * the lock, but no RPC of the operation may be on a link. */
operation *operation_new(remote_table *table, plan *keys, uint32_t width, bool is_write);
void operation_free(operation *op);

/* Allocates `values`, unless it has them. */
corf_status operation_allocate_values(operation *op);

/* Narrows one without keys: its segment `index` goes to `partition`, and is now its last. */
void operation_end_with_partition(operation *op, size_t index, uint32_t partition);

/* Marks it as dispatched, and gives each segment its sequence number. A write takes the next of
 * each partition. A read names the last, which the shard must have applied. */
void operation_number(operation *op, uint64_t *sequences, uint64_t write_index, nanoseconds now);

/* Makes the RPC that begins with this segment and this key. It takes as many of the segments before
 * `end` as go to one shard and fit one message. `heads` has the link of each partition. */
rpc *operation_cut(operation *op, const uint32_t *heads, size_t first_segment, size_t first_key,
                   size_t end);

static inline float *operation_values(const operation *op)
{
    return (float *)op->values.data;
}

/* On the wire. */
static inline size_t operation_row_bytes(const operation *op)
{
    return op->width * wire_type_size(op->type);
}

/* An RPC's share of an array that has `size` bytes for each key. It takes no reference. */
static inline slice rpc_share(const rpc *request, buffer *owner, const void *array, size_t size)
{
    return (slice){owner, (const uint8_t *)array + request->first_key * size,
                   request->key_count * size};
}

/* Copies `count` values of a dense table, all of which is being copied. Needs no lock. */
void dense_copy(const table_spec *spec, float *to, const float *from, size_t count);
