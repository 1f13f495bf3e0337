#include "tests/support/message_builder.h"

#include "common/base/hash.h"

outbox posted;
static arena opened;

void post_open(uint64_t incarnation)
{
    posted = (outbox){.pool = buffer_pool_new(0), .incarnation = incarnation};
    assert_non_null(posted.pool);
    arena_init(&opened);
}

void post_close(void)
{
    arena_free(&opened);
    outbox_free(&posted);
    buffer_pool_free(posted.pool);
}

packet post_bytes(uint64_t sender, bytes header, const bytes *frames, size_t count)
{
    packet made = {.peer = peer_of(sender),
                   .header = slice_copy(posted.pool, header.data, header.size),
                   .frame_count = count};
    for (size_t i = 0; i < MIN(count, MAX_FRAMES); i++)
        made.frames[i] = slice_copy(posted.pool, frames[i].data, frames[i].size);
    return made;
}

packet post_envelope(uint64_t sender, Wire__Envelope envelope, const bytes *frames, size_t count)
{
    envelope.from = sender;
    envelope.version = envelope.version != 0 ? envelope.version : WIRE_VERSION;
    slice header = wire_pack(posted.pool, &envelope.base);
    packet made = post_bytes(sender, (bytes){header.data, header.size}, frames, count);
    slice_drop(&header);
    return made;
}

packet post_damaged(const packet *sound, uint64_t seed)
{
    packet made = {.peer = sound->peer, .frame_count = sound->frame_count};
    made.header = slice_copy(posted.pool, sound->header.data, sound->header.size);
    for (size_t i = 0; i < sound->frame_count; i++)
        made.frames[i] = slice_copy(posted.pool, sound->frames[i].data, sound->frames[i].size);
    for (uint64_t blow = 0; blow <= seed % 3; blow++) {
        uint64_t draw = hash_key(hash_key(seed) + blow);
        size_t part = draw % (2 * made.frame_count + 1);
        slice *hit = part < made.frame_count ? &made.frames[part] : &made.header;
        if (hit->size == 0)
            continue;
        size_t at = (draw >> 32) % hit->size;
        uint8_t kind = (uint8_t)(draw >> 8) % 8;
        if (kind == 0)
            hit->size = at;
        else
            hit->owner->data[at] ^= kind < 4 ? (uint8_t)(draw >> 16) : 1 << (draw >> 16) % 8;
    }
    return made;
}

const packet *post_last_for(uint64_t sender, const Wire__Envelope **envelope)
{
    *envelope = NULL;
    arena_free(&opened);
    for (size_t i = posted.packets.count; i-- > 0;) {
        const packet *sent = &posted.packets.items[i];
        if (sent->event == PACKET_MESSAGE && sent->peer == peer_of(sender)) {
            assert_int_equal(wire_open(&opened, sent, envelope), CORF_OK);
            return sent;
        }
    }
    return NULL;
}

void assert_refused_at(const Wire__Envelope *envelope, corf_status status, const char *text,
                       const char *file, int line)
{
    Wire__Envelope__BodyCase body = envelope ? envelope->body_case : WIRE__ENVELOPE__BODY__NOT_SET;
    const Wire__Refusal *refusal = NULL;
    if (body == WIRE__ENVELOPE__BODY_REFUSAL)
        refusal = envelope->refusal;
    else if (body == WIRE__ENVELOPE__BODY_VIEW)
        refusal = envelope->view->dismissal;
    else if (body == WIRE__ENVELOPE__BODY_REPLY)
        refusal = envelope->reply->n_rejections > 0 ? envelope->reply->rejections[0]->reason
                                                    : envelope->reply->refusal;
    Wire__Refusal found = refusal ? *refusal : (Wire__Refusal)WIRE__REFUSAL__INIT;
    if (body == WIRE__ENVELOPE__BODY_ANSWER)
        found = (Wire__Refusal){.status = envelope->answer->status, .text = envelope->answer->text};
    if (found.status != status) {
        print_error("%s, not %s: %s\n", envelope ? status_name(found.status) : "no answer",
                    status_name(status), found.text);
        fail_at(file, line);
    }
    assert_contains_at(found.text, text, file, line);
}

ProtobufCBinaryData summing_table(const char *name, bool dense, uint32_t size)
{
    static uint8_t encoded[TABLE_SPEC_MAX_ENCODED];
    corf_table_options options = CORF_TABLE_OPTIONS_INIT;
    options.optimizer = corf_sum();
    options.dim = dense ? 0 : size;
    options.axes = dense;
    options.shape[0] = dense ? size : 0;
    table_spec spec;
    assert_int_equal(table_spec_make(&spec, name, dense, &options), CORF_OK);
    return (ProtobufCBinaryData){table_spec_encode(&spec, encoded), encoded};
}
