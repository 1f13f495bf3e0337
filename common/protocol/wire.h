/* Messages, as protocol logic sees them: what comes in is decoded and checked, and what goes out
 * is left in an outbox for the shell to send. Sending cannot fail: a message may always be lost,
 * and every exchange is repeated until it is answered. */
#ifndef CORF_COMMON_WIRE_H
#define CORF_COMMON_WIRE_H

#include "common/buffer.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/list.h"
#include "common/table_spec.h"
#include "common/wire.pb-c.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are raw little-endian");

enum {
    WIRE_VERSION = 2,
    MAX_FRAMES = 3, /* after the header */
    MAX_HEADER_BYTES = 4 << 20,
    MAX_FRAME_BYTES = 32 << 20,   /* what a socket accepts */
    MAX_PARCEL_BYTES = 4 << 20,   /* the keys and values of one read or write */
    MAX_POOLED_VALUES = 64 << 20, /* that one read may have summed */
    MAX_LEASE = 256,              /* batches in one answer */
    MAX_BATCHES_PER_STEP = 65536,
    MAX_WORKERS = 256, /* of one server */
    MAX_REPLICAS = 5,
    DEFAULT_PARTITIONS = 256,
    KEY_SLOTS = 32, /* in which a shard keeps the keys of one writer's reads */
};

/* A machine that vanishes closes nothing. So a connection to the coordinator is given up, and its
 * name looked up again, once that machine has acknowledged nothing for this long. It is within the
 * default heartbeat time-out, and TCP's own next try would come no sooner. */
#define COORDINATOR_DEAF_AFTER (12 * SECOND)

/* How long after a read a write may name its keys. A shard keeps them twice as long, at least. */
#define KEYS_NAMED_FOR (5 * SECOND)

/* A member may have one request outstanding in each. Only those in LANE_STEP wait for others. */
typedef enum lane { LANE_GENERAL, LANE_STEP, LANE_LEASE, LANES } lane;

/* A connection. Those that a process dials are numbered by it, from 0; accepted ones by the
 * transport, from PEER_ACCEPTED. */
typedef uint64_t peer_id;
#define PEER_COORDINATOR ((peer_id)0)
#define PEER_ACCEPTED ((peer_id)1 << 32)

/* Consecutive keys of one partition. In a write, `number` is the writer's next for the partition;
 * in a read, it is the last that must have been applied. */
typedef struct run {
    uint32_t partition, count;
    uint64_t number;
} run;

/* The floats that go with each key of a write to a table. */
uint32_t wire_write_width(Wire__Write__Kind kind, const table_spec *spec);

/* Whether they are whole rows, which may hold anything that a table can, or have to be finite. */
/* As Write.seen, it is ahead of every clock: a gradient that came from no pull is not stale. */
#define NEVER_PULLED UINT64_MAX

static inline bool wire_writes_images(Wire__Write__Kind kind)
{
    return kind == WIRE__WRITE__KIND__ROWS || kind == WIRE__WRITE__KIND__ROWS_IF_ABSENT;
}

typedef enum packet_event {
    PACKET_MESSAGE,
    PACKET_RESOLVING, /* a dialled name is being looked up for the first time */
    PACKET_RESOLVED,
    PACKET_UNRESOLVED, /* it has no address */
    PACKET_ACCEPTED,   /* something took a dialled connection */
    PACKET_CONNECTED,  /* and it speaks the transport's protocol */
    PACKET_CLOSED,     /* outgoing: hang up, so that the peer's number can be given to another */
    PACKET_NOISE,      /* what has come was of no use, and there may be more */
    PACKET_INQUIRY,    /* outgoing: asks whether the connection is moving; a no is not told */
    PACKET_MOVING,     /* it has carried part of a message since the inquiry before */
} packet_event;

/* Owns its slices. Frames are aligned to 8 bytes. */
typedef struct packet {
    packet_event event;
    peer_id peer;
    const char *address; /* outgoing: where to dial `peer` if that is still to do */
    slice header;
    slice frames[MAX_FRAMES];
    size_t frame_count; /* incoming: MAX_FRAMES + 1 when there were too many */
} packet;

packet packet_hold(const packet *held);
void packet_drop(packet *dropped);

typedef struct outbox {
    buffer_pool *pool;
    uint64_t incarnation, rollbacks; /* stamped on every envelope */
    LIST(packet) packets;
    bool starved; /* a packet was lost for lack of memory; for the owner to clear */
} outbox;

/* Packs a header under the outbox's incarnation; `owner` is NULL when memory is out. */
slice outbox_pack(outbox *out, Wire__Envelope *envelope);

/* Takes references of its own to the packet's slices. */
void outbox_post(outbox *out, const packet *posted);

/* Packs and posts. `rest` gives the peer, and any address and frames. */
void outbox_send(outbox *out, Wire__Envelope *envelope, packet rest);

void outbox_hang_up(outbox *out, peer_id peer);
void outbox_inquire(outbox *out, peer_id peer);

/* Tells the sender of something unintelligible this thread's failure. */
void outbox_refuse(outbox *out, peer_id peer, corf_status status);

void outbox_clear(outbox *out);
void outbox_free(outbox *out);

/* An envelope around `pointer`, as in ENVELOPE(HEARTBEAT, heartbeat, &beat). */
#define ENVELOPE(CASE, field, pointer)                                                             \
    ((Wire__Envelope){.base = PROTOBUF_C_MESSAGE_INIT(&wire__envelope__descriptor),                \
                      .body_case = WIRE__ENVELOPE__BODY_##CASE,                                    \
                      .field = (pointer)})

/* Memory for one decoded message, with a cap, because its sizes come from a socket. */
typedef struct arena {
    size_t cap, used, spilled;
    struct arena_block *blocks;
    _Alignas(16) uint8_t first[4096];
} arena;

void arena_init(arena *memory);
void arena_free(arena *memory);

/* NULL past the cap. */
void *arena_allocate(arena *memory, size_t size);

/* NULL if the bytes are no such message. The result lasts as long as the arena. */
void *wire_unpack(arena *memory, const ProtobufCMessageDescriptor *type, const void *bytes,
                  size_t size);

/* Packs any message; `owner` is NULL when memory is out. */
slice wire_pack(buffer_pool *pool, const ProtobufCMessage *message);

/* Decodes a packet's header and checks its version. */
corf_status wire_open(arena *memory, const packet *received, const Wire__Envelope **envelope);

/* CORF_CORRUPT unless every chain has from one to MAX_REPLICAS + 1 of the map's shards. Takes NULL.
 */
corf_status wire_check_map(const Wire__Map *map);

/* Points `refusal` at this thread's sentence. */
Wire__Refusal wire_refusal(corf_status status);

/* Makes a peer's refusal this thread's failure. */
corf_status wire_raise(const Wire__Refusal *refusal);

/* A random number other than 0, for an incarnation. */
corf_status wire_new_incarnation(uint64_t *incarnation);

#endif
