#include "common/protocol/wire.h"

#include <errno.h>
#include <sys/random.h>

uint32_t wire_write_width(Wire__Write__Kind kind, const table_spec *spec)
{
    if (kind == WIRE__WRITE__KIND__REMOVE || kind >= WIRE__WRITE__KIND__SHRINK)
        return 0;
    if (wire_writes_full_rows(kind))
        return (uint32_t)(table_spec_row_bytes(spec) / sizeof(float));
    if (kind == WIRE__WRITE__KIND__ADD)
        return spec->options.dim + table_spec_admits(spec);
    return kind == WIRE__WRITE__KIND__CLICKS ? 2 : spec->options.dim;
}

slice wire_pack(buffer_pool *pool, const ProtobufCMessage *message)
{
    slice packed = slice_new(pool, protobuf_c_message_get_packed_size(message));
    if (packed.owner != NULL)
        protobuf_c_message_pack(message, packed.owner->data);
    return packed;
}

slice outbox_pack(outbox *out, Wire__Envelope *envelope)
{
    envelope->version = WIRE_VERSION;
    envelope->from = out->incarnation;
    envelope->rollbacks = out->rollbacks;
    return wire_pack(out->pool, &envelope->base);
}

void outbox_post(outbox *out, const packet *message)
{
    if (message->header.owner == NULL || !packet_list_add(&out->packets, message))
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
    packet_list_notify(&out->packets, PACKET_CLOSED, peer);
}

void outbox_inquire(outbox *out, peer_id peer)
{
    packet_list_notify(&out->packets, PACKET_INQUIRY, peer);
}

void outbox_refuse(outbox *out, peer_id peer, corf_status status)
{
    Wire__Refusal refusal = wire_refusal(status);
    outbox_send(out, &ENVELOPE(REFUSAL, refusal, &refusal), (packet){.peer = peer});
}

void outbox_clear(outbox *out)
{
    packet_list_clear(&out->packets);
}

void outbox_free(outbox *out)
{
    packet_list_free(&out->packets);
}

static void *allocate_in_arena(void *context, size_t size)
{
    return arena_allocate(context, size);
}

static void free_nothing(void *context, void *pointer)
{
    (void)context;
    (void)pointer;
}

void *wire_unpack(arena *memory, const ProtobufCMessageDescriptor *type, const void *bytes,
                  size_t size)
{
    ProtobufCAllocator allocator = {allocate_in_arena, free_nothing, memory};
    return protobuf_c_message_unpack(type, &allocator, size, bytes);
}

corf_status wire_open(arena *memory, const packet *message, const Wire__Envelope **envelope)
{
    if (message->frame_count > MAX_FRAMES)
        return fail(CORF_INVALID, "malformed message: more than %d frames follow its header",
                    MAX_FRAMES);
    if (message->header.size > MAX_HEADER_BYTES)
        return fail(CORF_LIMIT, "malformed message: its header is over %d bytes", MAX_HEADER_BYTES);
    const Wire__Envelope *header = wire_unpack(memory, &wire__envelope__descriptor,
                                               message->header.data, message->header.size);
    if (header == NULL || header->version == 0)
        return fail(CORF_INVALID, "malformed message: its header is not Corf's");
    if (header->version != WIRE_VERSION)
        return fail(CORF_CONFLICT,
                    "protocol versions %u and %d have met; run one release of Corf everywhere",
                    header->version, WIRE_VERSION);
    *envelope = header;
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

Wire__Refusal *wire_keep_refusal(arena *memory, corf_status status)
{
    size_t text_size = strlen(error_text()) + 1;
    Wire__Refusal *refusal = arena_allocate(memory, sizeof *refusal + text_size);
    if (refusal == NULL)
        return NULL;
    *refusal = wire_refusal(status);
    refusal->text = memcpy(refusal + 1, error_text(), text_size);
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
