/* A header's last byte gives its kind:
 *
 *   dialler:   its nonce                       HELLO
 *   listener:  its nonce, proof of the key     WELCOME
 *   either:    Corf's header, count, tag       SEALED
 *   listener:                                  UNKNOWN, to a SEALED from a connection with no key
 *
 * ZeroMQ reconnects without a word, and UNKNOWN is how a dialler finds out. */
#include "common/trust_seals.h"

#include <sodium.h>

enum { HELLO = 1, WELCOME, SEALED, UNKNOWN };
enum { NONCE_SIZE = 16, TAG_SIZE = crypto_shorthash_siphashx24_BYTES, MOST_HELD = 4096 };
enum { WELCOME_SIZE = NONCE_SIZE + TAG_SIZE + 1, SEAL_SIZE = sizeof(uint64_t) + TAG_SIZE + 1 };

typedef enum side { DIALLER, LISTENER, SIDES } side;

/* What the two ends of a connection share. */
typedef struct bond {
    peer_id peer;
    int descriptor;
    bool agreed;
    uint8_t nonces[SIDES][NONCE_SIZE];
    struct {
        uint8_t keys[SIDES][crypto_shorthash_siphashx24_KEYBYTES]; /* by who sends */
        uint8_t proof[TAG_SIZE];
    } derived;
    uint64_t sent, received;
    LIST(packet) held;
} bond;

struct seals {
    uint8_t key[SECRET_KEY_SIZE];
    buffer_pool *pool;
    seals_transmit *transmit;
    void *context;
    LIST(bond) bonds; /* in the order of their peers */
};

seals *seals_new(const secret *from, buffer_pool *pool, seals_transmit *transmit, void *context)
{
    seals *self = malloc(sizeof *self);
    if (self == NULL)
        return NULL;
    *self = (seals){.pool = pool, .transmit = transmit, .context = context};
    secret_derive(from, "seals", self->key);
    return self;
}

static void drop_held(bond *with)
{
    EACH (held, &with->held)
        packet_drop(held);
    free(with->held.items);
    memset(&with->held, 0, sizeof with->held);
}

void seals_free(seals *self)
{
    if (self == NULL)
        return;
    EACH (one, &self->bonds)
        drop_held(one);
    free(self->bonds.items);
    free(self);
}

static side own_side(peer_id peer)
{
    return peer >= PEER_ACCEPTED ? LISTENER : DIALLER;
}

static size_t place_of(const seals *self, peer_id peer)
{
    size_t low = 0;
    for (size_t high = self->bonds.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (self->bonds.items[middle].peer < peer)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bond *find(const seals *self, peer_id peer)
{
    size_t at = place_of(self, peer);
    return at < self->bonds.count && self->bonds.items[at].peer == peer ? &self->bonds.items[at]
                                                                        : NULL;
}

/* NULL when memory is out. */
static bond *add(seals *self, peer_id peer, int descriptor)
{
    size_t at = place_of(self, peer);
    bond added = {.peer = peer, .descriptor = descriptor};
    randombytes_buf(added.nonces[own_side(peer)], NONCE_SIZE);
    return list_insert(&self->bonds, at, added) ? &self->bonds.items[at] : NULL;
}

void seals_forget(seals *self, peer_id peer)
{
    bond *with = self != NULL ? find(self, peer) : NULL;
    if (with == NULL)
        return;
    drop_held(with);
    list_remove(&self->bonds, (size_t)(with - self->bonds.items), 1);
}

static void derive(const seals *self, bond *with)
{
    crypto_generichash((uint8_t *)&with->derived, sizeof with->derived, with->nonces[0],
                       sizeof with->nonces, self->key, sizeof self->key);
}

static void say(seals *self, peer_id peer, const uint8_t *words, size_t size)
{
    packet sent = {.peer = peer, .header = slice_copy(self->pool, words, size)};
    if (sent.header.owner != NULL)
        self->transmit(self->context, &sent);
    packet_drop(&sent);
}

/* Said with each packet that is held, so it is repeated as they are. */
static void say_hello(seals *self, const bond *with)
{
    uint8_t words[NONCE_SIZE + 1] = {[NONCE_SIZE] = HELLO};
    memcpy(words, with->nonces[DIALLER], NONCE_SIZE);
    say(self, with->peer, words, sizeof words);
}

static void send_sealed(seals *self, bond *with, const packet *sent)
{
    size_t size = sent->header.size;
    buffer *room = buffer_take(self->pool, size + SEAL_SIZE);
    if (room == NULL)
        return;
    with->sent++;
    memcpy(room->data, sent->header.data, size);
    memcpy(room->data + size, &with->sent, sizeof with->sent);
    size_t covered = size + sizeof with->sent;
    crypto_shorthash_siphashx24(room->data + covered, room->data, covered,
                                with->derived.keys[own_side(with->peer)]);
    room->data[covered + TAG_SIZE] = SEALED;
    packet sealed = *sent;
    sealed.header = (slice){room, room->data, size + SEAL_SIZE};
    self->transmit(self->context, &sealed);
    buffer_drop(room);
}

void seals_send(seals *self, const packet *sent)
{
    bond *with = find(self, sent->peer);
    if (with == NULL && own_side(sent->peer) == DIALLER)
        with = add(self, sent->peer, -1);
    if (with == NULL) {
        say(self, sent->peer, &(uint8_t){UNKNOWN}, 1); /* the transport may find it gone */
    } else if (with->agreed) {
        send_sealed(self, with, sent);
    } else {
        if (with->held.count < MOST_HELD && list_room(&with->held, 1))
            with->held.items[with->held.count++] = packet_hold(sent);
        say_hello(self, with);
    }
}

/* No two open connections have one descriptor, so there are never more bonds than descriptors.
 * Peers are numbered upwards, which tells a new connection from a late word of an old one. */
static bool take_descriptor(seals *self, peer_id peer, int descriptor)
{
    EACH (one, &self->bonds) {
        if (own_side(one->peer) != LISTENER || one->descriptor != descriptor)
            continue;
        if ((int32_t)((uint32_t)peer - (uint32_t)one->peer) < 0)
            return false;
        seals_forget(self, one->peer);
        break;
    }
    return true;
}

static void take_hello(seals *self, peer_id peer, const uint8_t *nonce, int descriptor)
{
    bond *with = find(self, peer);
    if (with == NULL || memcmp(with->nonces[DIALLER], nonce, NONCE_SIZE) != 0) {
        seals_forget(self, peer);
        with = take_descriptor(self, peer, descriptor) ? add(self, peer, descriptor) : NULL;
        if (with == NULL)
            return;
        memcpy(with->nonces[DIALLER], nonce, NONCE_SIZE);
        derive(self, with);
        with->agreed = true;
    }
    uint8_t words[WELCOME_SIZE] = {[WELCOME_SIZE - 1] = WELCOME};
    memcpy(words, with->nonces[LISTENER], NONCE_SIZE);
    memcpy(words + NONCE_SIZE, with->derived.proof, TAG_SIZE);
    say(self, peer, words, sizeof words);
}

static void take_welcome(seals *self, bond *with, const uint8_t *words)
{
    memcpy(with->nonces[LISTENER], words, NONCE_SIZE);
    derive(self, with);
    if (sodium_memcmp(words + NONCE_SIZE, with->derived.proof, TAG_SIZE) != 0)
        return;
    with->agreed = true;
    EACH (held, &with->held)
        send_sealed(self, with, held);
    drop_held(with);
}

static bool unseal(bond *with, slice *header)
{
    const uint8_t *bytes = header->data;
    size_t size = header->size - SEAL_SIZE;
    uint64_t count;
    memcpy(&count, bytes + size, sizeof count);
    uint8_t tag[TAG_SIZE];
    side sender = own_side(with->peer) == DIALLER ? LISTENER : DIALLER;
    crypto_shorthash_siphashx24(tag, bytes, size + sizeof count, with->derived.keys[sender]);
    if (sodium_memcmp(tag, bytes + size + sizeof count, TAG_SIZE) != 0 || count <= with->received)
        return false;
    with->received = count;
    header->size = size;
    return true;
}

static void begin_again(seals *self, peer_id peer)
{
    seals_forget(self, peer);
    bond *with = add(self, peer, -1);
    if (with != NULL)
        say_hello(self, with);
}

bool seals_receive(seals *self, packet *received, int descriptor)
{
    const uint8_t *bytes = received->header.data;
    size_t size = received->header.size;
    uint8_t kind = size > 0 ? bytes[size - 1] : 0;
    peer_id peer = received->peer;
    bond *with = find(self, peer);
    bool agreed = with != NULL && with->agreed;
    if (kind == SEALED && size >= SEAL_SIZE && agreed)
        return unseal(with, &received->header);

    if (own_side(peer) == LISTENER) {
        if (kind == HELLO && size == NONCE_SIZE + 1)
            take_hello(self, peer, bytes, descriptor);
        else if (kind == SEALED)
            say(self, peer, &(uint8_t){UNKNOWN}, 1);
    } else if (kind == WELCOME && size == WELCOME_SIZE && with != NULL && !agreed) {
        take_welcome(self, with, bytes);
    } else if (kind == UNKNOWN && agreed) {
        begin_again(self, peer);
    }
    return false;
}
