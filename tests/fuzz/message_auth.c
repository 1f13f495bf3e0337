/* The handshake and the seals of --no-encrypt. The input is a byte that chooses how far a genuine
 * conversation gets, and then headers from a stranger, each after a byte for its receiver and one
 * for its size. None may be taken for a message. */
#include "common/trust_seals.h"
#include "tests/fuzz/fuzz.h"

enum { LINK = 1, FIRST_DESCRIPTOR = 3 };

static void keep(void *out, const packet *sent)
{
    outbox_post(out, sent);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    outbox out = {.pool = buffer_pool_new(0)};
    seals *both = seals_new(&(secret){{1}}, out.pool, keep, &out); /* it talks to itself */
    packet first = {.peer = LINK, .header = slice_copy(out.pool, "header", 6)};
    seals_send(both, &first);
    packet_drop(&first);
    for (size_t turn = 0; turn < data[0] % 4; turn++) {
        packet passed = out.packets.items[turn];
        passed.peer = passed.peer == LINK ? PEER_ACCEPTED : LINK;
        INSIST(seals_receive(both, &passed, FIRST_DESCRIPTOR) == (turn == 2));
    }
    for (size_t at = 1; at + 2 <= size;) {
        uint8_t whom = data[at];
        size_t length = MIN((size_t)data[at + 1] % 64, size - at - 2);
        packet forged = {.peer = (whom & 1 ? PEER_ACCEPTED : 0) + whom / 2 % 4,
                         .header = slice_copy(out.pool, data + at + 2, length)};
        INSIST(!seals_receive(both, &forged, FIRST_DESCRIPTOR + whom / 8 % 4));
        if (whom & 0x80)
            seals_send(both, &forged);
        packet_drop(&forged);
        at += 2 + length;
    }
    seals_free(both);
    outbox_free(&out);
    buffer_pool_free(out.pool);
    return 0;
}
