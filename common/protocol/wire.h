/* The wire format (wire.proto) as protocol logic sees it, which does no I/O. What comes in is
 * decoded and checked. What goes out is encoded and left in an outbox, for the code that owns the
 * network to send. Sending cannot fail: a message may always be lost, and every exchange is
 * repeated until it is answered. */
#pragma once

#include "common/base/arena.h"
#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/protocol/packet.h"
#include "common/protocol/wire.pb-c.h"
#include "common/table/table_spec.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are raw little-endian");

enum {
    WIRE_VERSION = 3,
    MAX_HEADER_BYTES = 4 << 20,
    MAX_FRAME_BYTES = 32 << 20,   /* what a socket accepts */
    MAX_PAYLOAD_BYTES = 4 << 20,  /* the keys and values of one read or write */
    MAX_POOLED_VALUES = 64 << 20, /* that one read may have summed */
    MAX_FRAGMENTS = 1024,         /* in one message */
    MAX_LEASE = 256,              /* batches in one answer */
    MAX_BATCHES_PER_STEP = 65536,
    MAX_WORKERS = 256, /* of one server */
    MAX_REPLICAS = 5,
    DEFAULT_PARTITIONS = 256,
    KEY_CACHE_SLOTS = 32, /* in which a shard keeps the keys of one writer's reads */
};

/* A machine that vanishes closes nothing. So a connection to the coordinator is given up, and its
 * name looked up again, once that machine has acknowledged nothing for this long. It is within the
 * default heartbeat time-out, and TCP's own next try would come no sooner. */
#define COORDINATOR_TCP_TIMEOUT (12 * SECOND)

/* How long after a read a write may name its keys. A shard keeps them twice as long, at least. */
#define KEY_CACHE_TTL (5 * SECOND)

/* How long after a shard has served a read that was made ahead its rows may be given to a pull. */
#define READ_LEASE_TIME (250 * MILLISECOND)

/* A member may have one request to the coordinator outstanding in each channel. Only those in
 * CHANNEL_STEP wait for other members. */
typedef enum rpc_channel { CHANNEL_GENERAL, CHANNEL_STEP, CHANNEL_LEASE, CHANNELS } rpc_channel;

/* The first frame of a read, a write or a log entry lists its partitions, and then its tables. So a
 * message costs the sum of their numbers, and not the product. */

/* A partition that a message is for, and how many of all its keys are there. In a write, `sequence`
 * is the writer's next number for that partition. In a read, it is the last that must have been
 * applied. Segments ascend. */
typedef struct segment {
    uint32_t partition, count;
    uint64_t sequence;
} segment;

enum fragment_flag {
    /* In a read. */
    FRAGMENT_FOUND = 1, /* It asks whether each key has a row. */
    FRAGMENT_VERSIONED =
        2, /* Dense: the third frame has the sender's version of each block, or 0. */
    FRAGMENT_WEIGHTED = 4,   /* The terms of its bags have weights. */
    FRAGMENT_CACHED = 8,     /* A write may name its keys, in the read's cache slot. */
    FRAGMENT_CORRECTS = 128, /* It asks only for the rows written in its `step` or later. */
    /* In a write. */
    FRAGMENT_CONTINUES = 16, /* The shard has been sent an earlier fragment with this serial. */
    /* In a log entry, as the head has found. */
    FRAGMENT_SMALL = 32,    /* No value is as large as LARGE_FLOAT. */
    FRAGMENT_REJECTED = 64, /* It has no effect. */
};

/* Keys of one table, sorted by partition. The other two frames have one fragment after another. */
typedef struct fragment {
    uint32_t table;
    uint32_t count; /* of its keys */
    uint32_t size;  /* its bytes of the third frame */
    uint16_t flags;
    /* A write: if not 0, its keys are not in the frame, but in this cache slot. There they are the
     * fragment `cached_fragment` of the read with the id `cached_read`. */
    uint16_t cache_slot;
    uint64_t cached_read;
    union {
        uint32_t cached_fragment;
        /* A read: if not 0, the float32 sums of so many bags come back. The third frame has where
         * each bag ends among the terms (u32), each term's index among the fragment's keys (u32),
         * and any weights (f32). */
        uint32_t bags;
    };
    /* The rest is for a write, but for the `step` of FRAGMENT_CORRECTS. */
    float divisor;   /* of its gradients, which the head puts in the log entry */
    uint64_t serial; /* names one table's share of a call, however that is cut */
    uint64_t step;
    uint64_t pulled_clock; /* the Reply.clocks of the values that the gradient was computed from */
    double lr;
} fragment;

_Static_assert(sizeof(segment) == 16 && sizeof(fragment) == 64, "neither has padding");

/* Where the next fragment's share of a reply's frame begins. */
static inline size_t wire_align_share(size_t offset)
{
    return divide_up(offset, sizeof(uint64_t)) * sizeof(uint64_t);
}

/* Whether a shard can tell which rows of a table have changed. It does not keep track of those that
 * it evicts, and a dense table has versions instead. */
static inline bool wire_can_correct(const table_spec *spec)
{
    return !spec->dense && spec->options.evict_after == 0 && spec->options.max_rows == 0;
}

/* How many floats go with each key of a write to a table. */
uint32_t wire_write_width(Wire__Write__Kind kind, const table_spec *spec);

/* As a fragment's pulled_clock, this is ahead of every clock: a gradient from no pull is not stale.
 */
#define NEVER_PULLED UINT64_MAX

/* Full rows may hold whatever a table can. The values of any other write have to be finite. */
static inline bool wire_writes_full_rows(Wire__Write__Kind kind)
{
    return kind == WIRE__WRITE__KIND__ROWS || kind == WIRE__WRITE__KIND__ROWS_IF_ABSENT;
}

/* The packets that wait to be sent. Its owner fills in the first three fields. */
typedef struct outbox {
    buffer_pool *pool;
    uint64_t incarnation, rollbacks; /* stamped on every envelope */
    packet_list packets;
    bool starved; /* a packet was lost for lack of memory; for the owner to clear */
} outbox;

/* Stamps a header with the version, incarnation and rollbacks (rule 16), and packs it. `owner` is
 * NULL when memory is out. */
slice outbox_pack(outbox *out, Wire__Envelope *envelope);

/* Queues a message, and takes references of its own to the slices. */
void outbox_post(outbox *out, const packet *message);

/* Packs and posts. `rest` gives the peer, and any address and frames. */
void outbox_send(outbox *out, Wire__Envelope *envelope, packet rest);

/* These queue a PACKET_CLOSED and a PACKET_INQUIRY. */
void outbox_hang_up(outbox *out, peer_id peer);
void outbox_inquire(outbox *out, peer_id peer);

/* Answers a message that cannot be understood with `status` and this thread's error message. */
void outbox_refuse(outbox *out, peer_id peer, corf_status status);

/* Both drop the packets that have not been sent. */
void outbox_clear(outbox *out);
void outbox_free(outbox *out);

/* An envelope around `pointer`, as in ENVELOPE(HEARTBEAT, heartbeat, &beat). */
#define ENVELOPE(CASE, field, pointer)                                                             \
    ((Wire__Envelope){.base = PROTOBUF_C_MESSAGE_INIT(&wire__envelope__descriptor),                \
                      .body_case = WIRE__ENVELOPE__BODY_##CASE,                                    \
                      .field = (pointer)})

/* NULL if the bytes are no such message. The result lasts as long as the arena. */
void *wire_unpack(arena *memory, const ProtobufCMessageDescriptor *type, const void *bytes,
                  size_t size);

/* Packs any message; `owner` is NULL when memory is out. */
slice wire_pack(buffer_pool *pool, const ProtobufCMessage *message);

/* Decodes a packet's header and checks its version. */
corf_status wire_open(arena *memory, const packet *message, const Wire__Envelope **envelope);

/* Fails with CORF_CORRUPT if `map` is NULL, or unless each chain has from one to MAX_REPLICAS + 1
 * of the map's shards. */
corf_status wire_check_map(const Wire__Map *map);

/* The result points at this thread's error message. */
Wire__Refusal wire_refusal(corf_status status);

/* Fails with a peer's status and error message. */
corf_status wire_raise(const Wire__Refusal *refusal);

/* Makes a refusal that has its own copy of the error message. NULL when memory is out. */
Wire__Refusal *wire_keep_refusal(arena *memory, corf_status status);

/* A random number other than 0, for an incarnation. */
corf_status wire_new_incarnation(uint64_t *incarnation);
