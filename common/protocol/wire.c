#include "common/wire.h"

#include <errno.h>
#include <sys/random.h>

enum { ARENA_CAP = 64 << 20, ARENA_BLOCK = 64 << 10 };

struct arena_block {
    struct arena_block *next;
    size_t size;
    _Alignas(16) uint8_t data[];
};

uint32_t wire_write_width(Wire__Write__Kind kind, const table_spec *spec)
{
    if (kind == WIRE__WRITE__KIND__REMOVE || kind >= WIRE__WRITE__KIND__SHRINK)
        return 0;
    if (wire_writes_images(kind))
        return (uint32_t)(table_spec_row_bytes(spec) / sizeof(float));
    if (kind == WIRE__WRITE__KIND__ADD)
        return spec->options.dim + table_spec_admits(spec);
    return kind == WIRE__WRITE__KIND__CLICKS ? 2 : spec->options.dim;
}

packet packet_hold(const packet *held)
{
    buffer_hold(held->header.owner);
    for (size_t i = 0; i < MAX_FRAMES; i++)
        buffer_hold(held->frames[i].owner);
    return *held;
}

void packet_drop(packet *dropped)
{
    slice_drop(&dropped->header);
    for (size_t i = 0; i < MAX_FRAMES; i++)
        slice_drop(&dropped->frames[i]);
    dropped->frame_count = 0;
}

slice wire_pack(buffer_pool *pool, const ProtobufCMessage *message)
{
    buffer *packed = buffer_take(pool, protobuf_c_message_get_packed_size(message));
    if (packed == NULL)
        return (slice){0};
    return (slice){packed, packed->data, protobuf_c_message_pack(message, packed->data)};
}

slice outbox_pack(outbox *out, Wire__Envelope *envelope)
{
    envelope->version = WIRE_VERSION;
    envelope->from = out->incarnation;
    envelope->rollbacks = out->rollbacks;
    return wire_pack(out->pool, &envelope->base);
}

void outbox_post(outbox *out, const packet *posted)
{
    if (posted->header.owner != NULL && list_room(&out->packets, 1))
        out->packets.items[out->packets.count++] = packet_hold(posted);
    else
        out->starved = true;
}

void outbox_send(outbox *out, Wire__Envelope *envelope, packet rest)
{
    rest.header = outbox_pack(out, envelope);
    outbox_post(out, &rest);
    slice_drop(&rest.header);
}

void outbox_hang_up(outbox *out, peer_id peer)
{
    (void)list_push(&out->packets, ((packet){.event = PACKET_CLOSED, .peer = peer}));
}

void outbox_inquire(outbox *out, peer_id peer)
{
    (void)list_push(&out->packets, ((packet){.event = PACKET_INQUIRY, .peer = peer}));
}

void outbox_refuse(outbox *out, peer_id peer, corf_status status)
{
    Wire__Refusal refusal = wire_refusal(status);
    outbox_send(out, &ENVELOPE(REFUSAL, refusal, &refusal), (packet){.peer = peer});
}

void outbox_clear(outbox *out)
{
    EACH (posted, &out->packets)
        packet_drop(posted);
    out->packets.count = 0;
}

void outbox_free(outbox *out)
{
    outbox_clear(out);
    free(out->packets.items);
}

void arena_init(arena *memory)
{
    memory->cap = ARENA_CAP;
    memory->used = 0;
    memory->spilled = 0;
    memory->blocks = NULL;
}

void arena_free(arena *memory)
{
    while (memory->blocks != NULL) {
        struct arena_block *block = memory->blocks;
        memory->blocks = block->next;
        free(block);
    }
    arena_init(memory);
}

void *arena_allocate(arena *memory, size_t size)
{
    if (size > memory->cap)
        return NULL;
    size = divide_up(size, 16) * 16;
    size_t room = memory->blocks != NULL ? memory->blocks->size : sizeof memory->first;
    if (size > room - memory->used) {
        room = MAX(size, ARENA_BLOCK);
        if (memory->spilled + room > memory->cap)
            return NULL;
        struct arena_block *block = malloc(sizeof *block + room);
        if (block == NULL)
            return NULL;
        block->next = memory->blocks;
        block->size = room;
        memory->blocks = block;
        memory->spilled += room;
        memory->used = 0;
    }
    uint8_t *start = memory->blocks != NULL ? memory->blocks->data : memory->first;
    memory->used += size;
    return start + memory->used - size;
}

static void *arena_take(void *context, size_t size)
{
    return arena_allocate(context, size);
}

static void arena_keep(void *context, void *pointer)
{
    (void)context;
    (void)pointer;
}

void *wire_unpack(arena *memory, const ProtobufCMessageDescriptor *type, const void *bytes,
                  size_t size)
{
    ProtobufCAllocator allocator = {arena_take, arena_keep, memory};
    return protobuf_c_message_unpack(type, &allocator, size, bytes);
}

corf_status wire_open(arena *memory, const packet *received, const Wire__Envelope **envelope)
{
    if (received->frame_count > MAX_FRAMES)
        return fail(CORF_INVALID, "malformed message: more than %d frames follow its header",
                    MAX_FRAMES);
    if (received->header.size > MAX_HEADER_BYTES)
        return fail(CORF_LIMIT, "malformed message: its header is over %d bytes", MAX_HEADER_BYTES);
    const Wire__Envelope *opened = wire_unpack(memory, &wire__envelope__descriptor,
                                               received->header.data, received->header.size);
    if (opened == NULL || opened->version == 0)
        return fail(CORF_INVALID, "malformed message: its header is not Corf's");
    if (opened->version != WIRE_VERSION)
        return fail(CORF_CONFLICT,
                    "protocol versions %u and %d have met; run one release of Corf everywhere",
                    opened->version, WIRE_VERSION);
    *envelope = opened;
    return CORF_OK;
}

corf_status wire_check_map(const Wire__Map *map)
{
    bool sound = map != NULL && map->n_chains > 0 && map->n_chains <= CORF_MAX_PARTITIONS;
    for (size_t i = 0; sound && i < map->n_chains; i++) {
        const Wire__Chain *chain = map->chains[i];
        sound = chain->n_shards > (chain->learning != 0) && chain->n_shards <= MAX_REPLICAS + 1;
        for (size_t place = 0; sound && place < chain->n_shards; place++)
            sound = chain->shards[place] < map->n_shards;
    }
    return sound ? CORF_OK : fail(CORF_CORRUPT, "the partition map is malformed");
}

Wire__Refusal wire_refusal(corf_status status)
{
    Wire__Refusal refusal = WIRE__REFUSAL__INIT;
    refusal.status = status;
    refusal.text = (char *)error_text();
    return refusal;
}

corf_status wire_raise(const Wire__Refusal *refusal)
{
    corf_status status = status_from_wire(refusal->status);
    return fail(status == CORF_OK ? CORF_INVALID : status, "%s", refusal->text);
}

corf_status wire_new_incarnation(uint64_t *incarnation)
{
    do {
        if (getentropy(incarnation, sizeof *incarnation) != 0)
            return fail(CORF_IO, "cannot get random bytes: %s", strerror(errno));
    } while (*incarnation == 0);
    return CORF_OK;
}
