/* Hand-made messages for a shard or a coordinator in this process, and what it sends back. */
#pragma once

#include "common/protocol/wire.h"
#include "tests/support/testing.h"

typedef struct bytes {
    const void *data;
    size_t size;
} bytes;

#define BYTES_OF(object) ((bytes){&(object), sizeof(object)})

/* The outbox of whoever is under test. */
extern outbox posted;

void post_open(uint64_t incarnation);
void post_close(void);

/* A sender's connection. */
static inline peer_id peer_of(uint64_t sender)
{
    return PEER_ACCEPTED + sender;
}

/* These make packets for packet_drop(). The second sets the envelope's version, if it has none. */
packet post_bytes(uint64_t sender, bytes header, const bytes *frames, size_t count);
packet post_envelope(uint64_t sender, Wire__Envelope envelope, const bytes *frames, size_t count);

/* A copy with a few bytes changed or cut off, as `seed` decides. */
packet post_damaged(const packet *sound, uint64_t seed);

/* The last that the outbox has for a sender, or NULL. Valid until the next call. */
const packet *post_last_for(uint64_t sender, const Wire__Envelope **envelope);

/* Checks that this is a refusal, a reply with one, or an answer with a failure. */
#define assert_refused(envelope, status, text)                                                     \
    assert_refused_at(envelope, status, text, __FILE__, __LINE__)

void assert_refused_at(const Wire__Envelope *envelope, corf_status status, const char *text,
                       const char *file, int line);

/* The definition of a table that adds up what is pushed: sparse with `size` values in a row, or
 * dense with so many in all. Valid until the next call. */
ProtobufCBinaryData summing_table(const char *name, bool dense, uint32_t size);
