/* The protocol of --no-encrypt. The input is a byte that chooses the link and how far a genuine
 * conversation gets, and then headers from a stranger, each after a byte for its receiver and one
 * for its size. None may be taken for a message. */
#include "common/auth/message_auth.h"
#include "tests/fuzz/fuzz.h"

enum { FIRST_DESCRIPTOR = 3 };

static void keep(void *out, const packet *sent)
{
    outbox_post(out, sent);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    outbox out = {.pool = buffer_pool_new(0)};
    /* It is both ends of the conversation. */
    message_auth *auth = message_auth_new(&(secret){{1}}, out.pool, keep, &out);
    peer_id link = data[0] / 4 % 2;
    packet first = {.peer = link, .header = slice_copy(out.pool, "header", 6)};
    message_auth_send(auth, &first);
    packet_drop(&first);
    for (size_t turn = 0; turn < data[0] % 4; turn++) {
        packet genuine = out.packets.items[turn];
        genuine.peer = genuine.peer == link ? PEER_ACCEPTED : link;
        INSIST(message_auth_receive(auth, &genuine, FIRST_DESCRIPTOR, 1) == (turn == 2));
    }
    for (size_t at = 1; at + 2 <= size;) {
        uint8_t receiver = data[at];
        size_t length = MIN((size_t)data[at + 1] % 64, size - at - 2);
        packet forged = {.peer = (receiver & 1 ? PEER_ACCEPTED : 0) + receiver / 2 % 4,
                         .header = slice_copy(out.pool, data + at + 2, length),
                         .frame_count = receiver & 0x40 ? MAX_FRAMES + 1 : 0};
        INSIST(!message_auth_receive(auth, &forged, FIRST_DESCRIPTOR + receiver / 8 % 4,
                                     data[at + 1] / 64));
        forged.frame_count = 0;
        if (receiver & 0x80)
            message_auth_send(auth, &forged);
        packet_drop(&forged);
        at += 2 + length;
    }
    message_auth_free(auth);
    outbox_free(&out);
    buffer_pool_free(out.pool);
    return 0;
}
