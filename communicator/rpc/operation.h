/* What reads and writes have in common. An operation is one scatter-gather over the shards for one
 * table. Its keys are cut into pieces, each for one shard, which share RPCs with the pieces of
 * other operations (bundle.h). read.h and write.h extend it. */
#pragma once

#include "common/numeric/halves.h"
#include "communicator/rpc/key_cache.h"

/* Small enough that sending overlaps the server's work, and large enough for few wake-ups. */
enum { RPC_BYTES = 1 << 20 };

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
    uint64_t passed_over; /* The last pass over a bundle that has left one of its writes behind. */
} remote_table;

typedef struct operation operation;

/* Consecutive keys of an operation's plan, which travel as one fragment. It lies in its RPC. */
typedef struct piece {
    operation *operation; /* NULL once it has been cancelled, or has gone to another RPC. */
    size_t first_key, key_count;
    bool continues; /* It is not the operation's first for its shard. */
    uint64_t clock; /* The table's on the shard, as a write last saw it or a reply gives it. */
    struct rpc *rpc;
    buffer *owner;      /* Its RPC's memory, which the operation holds. */
    struct piece *next; /* Of the same operation. */
} piece;

/* Each kind of operation is made in this much room. */
enum { OPERATION_BYTES = 512 };

struct operation {
    buffer *owner;
    remote_table *table;
    plan *plan;         /* If NULL, it has no keys, and goes to every partition or to `targets`. */
    bool *targets;      /* NULL, or a mask of partitions. */
    uint32_t width;     /* Floats for each key. */
    corf_type type;     /* Of the values on the wire. */
    slice values;       /* To write, or as read, in the order of the plan. */
    size_t extra_bytes; /* What each piece takes of an RPC, beside its keys and their rows. */
    bool is_write, is_dispatched, is_bundled;
    piece *pieces;
    size_t unanswered;    /* Its pieces that are on links, or 1 while it is in a bundle. */
    uint64_t write_index; /* How many writes had been dispatched by then, including this one. */
    nanoseconds dispatched_at;
    operation *next; /* In a bundle, or among those that a reply has completed. */
};

/* The partitions from `first` up to `end`, whose heads are all behind one link. */
typedef struct partition_run {
    uint32_t link, first, end;
} partition_run;

/* Runs that cover all partitions, sorted by link. */
typedef LIST(partition_run) run_list;

/* Holds the plan, and zeroes the rest of the room. NULL when memory is out. Neither function needs
 * the lock, but nothing of the operation may be unanswered. */
operation *operation_new(remote_table *table, plan *keys, uint32_t width, bool is_write);
void operation_free(operation *op);

/* Allocates `values`, unless it has them. */
corf_status operation_allocate_values(operation *op);

/* One without keys then goes only to the partitions that have been added. */
void operation_add_target(operation *op, uint32_t partition);

/* Marks it as dispatched. A read may be dispatched again, and then forgets its pieces. */
void operation_dispatch(operation *op, uint64_t write_index, nanoseconds now);

/* How many pieces its keys in a run are cut into, to fit RPCs. That does not depend on what else is
 * sent, so a push is cut as its pull was. */
size_t operation_count_pieces(const operation *op, const partition_run *run);

/* Whether it has a plan with no keys, so that there is nothing to send. */
static inline bool operation_is_empty(const operation *op)
{
    return op->plan != NULL && op->plan->distinct == 0;
}

static inline float *operation_values(const operation *op)
{
    return (float *)op->values.data;
}

/* On the wire. */
static inline size_t operation_row_bytes(const operation *op)
{
    return op->width * wire_type_size(op->type);
}

/* What a key and its row take of an RPC's RPC_BYTES, whatever their type. */
static inline size_t operation_key_bytes(const operation *op)
{
    return sizeof(uint64_t) + op->width * sizeof(float);
}

static inline bool piece_is_whole(const piece *part)
{
    return part->key_count == part->operation->plan->distinct;
}

/* A piece's share of an array that has `size` bytes for each key. It takes no reference. */
static inline slice piece_share(const piece *part, buffer *owner, const void *array, size_t size)
{
    return (slice){owner, (const uint8_t *)array + part->first_key * size, part->key_count * size};
}

/* Copies `count` values of a dense table, all of which is being copied. Needs no lock. */
void dense_copy(const table_spec *spec, float *to, const float *from, size_t count);
