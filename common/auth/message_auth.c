/* The protocol is carried in the header of each packet, whose last byte gives its kind. Numbers are
 * little-endian, and sizes are in bytes.
 *
 *   HELLO    from the dialler    process (8), link (8), nonce (16)     1
 *   WELCOME  from the listener   nonce (16), counter (8), tag (16)     2
 *   DATA     from either         header, counter (8), tag (16)         3
 *   RESET    from the listener                                         4
 *
 * RESET answers any DATA that the listener cannot accept. ZeroMQ reconnects without telling its
 * user, so that is how a dialler learns that it needs a new session. HELLO and RESET have no tag,
 * and whoever can forge them could as well cut the connection. */
#include "common/auth/message_auth.h"

#include <sodium.h>

enum { HELLO = 1, WELCOME, DATA, RESET };
enum { NONCE_SIZE = 16, TAG_SIZE = 16, TRAILER_SIZE = sizeof(uint64_t) + TAG_SIZE + 1 };
enum { MOST_WAITING = 4096 };

typedef enum auth_role { DIALLER, LISTENER, ROLES } auth_role;

typedef struct auth_hello {
    uint64_t process; /* chosen at random by the dialler, for all its links */
    peer_id link;     /* the dialler's number for the listener */
    uint8_t nonce[NONCE_SIZE];
} auth_hello;

typedef struct auth_session {
    peer_id peer;
    int descriptor; /* of an accepted connection, or -1 */
    uint64_t stamp;
    struct {
        auth_hello hello;
        uint8_t listener_nonce[NONCE_SIZE];
    } transcript;
    uint8_t keys[ROLES][SECRET_KEY_SIZE]; /* by the sender's role */
    uint64_t sent, received;              /* the last counter in each direction */
    packet_list waiting;                  /* for the listener's proof */
} auth_session;

struct message_auth {
    uint8_t key[SECRET_KEY_SIZE];
    uint64_t process;
    buffer_pool *pool;
    message_auth_transmit *transmit;
    void *context;
    LIST(auth_session) sessions; /* sorted by peer */
};

/* ---- Sessions ---- */

static auth_role own_role(peer_id peer)
{
    return peer >= PEER_ACCEPTED ? LISTENER : DIALLER;
}

/* A peer proves that it has the secret by its first valid tag. */
static bool is_proven(const auth_session *session)
{
    return session->received > 0;
}

static size_t place_of(const message_auth *self, peer_id peer)
{
    size_t place;
    list_search(&self->sessions, place, session, session->peer < peer);
    return place;
}

static auth_session *find_session(const message_auth *self, peer_id peer)
{
    size_t place = place_of(self, peer);
    bool exists = place < self->sessions.count && self->sessions.items[place].peer == peer;
    return exists ? &self->sessions.items[place] : NULL;
}

/* Replaces any session with the peer. Counters start again only here, together with a new nonce.
 * Returns NULL when memory is out. */
static auth_session *start_session(message_auth *self, peer_id peer)
{
    message_auth_forget(self, peer);
    auth_session session = {.peer = peer, .descriptor = -1};
    randombytes_buf(&session.transcript, sizeof session.transcript);
    session.transcript.hello.process = self->process;
    session.transcript.hello.link = peer;
    size_t place = place_of(self, peer);
    return list_insert(&self->sessions, place, session) ? &self->sessions.items[place] : NULL;
}

void message_auth_forget(message_auth *self, peer_id peer)
{
    auth_session *session = self != NULL ? find_session(self, peer) : NULL;
    if (session == NULL)
        return;
    packet_list_free(&session->waiting);
    list_remove(&self->sessions, place_of(self, peer), 1);
}

message_auth *message_auth_new(const secret *job_secret, buffer_pool *pool,
                               message_auth_transmit *transmit, void *context)
{
    message_auth *self = malloc(sizeof *self);
    if (self == NULL)
        return NULL;
    *self = (message_auth){.pool = pool, .transmit = transmit, .context = context};
    secret_derive(job_secret, "message authentication", self->key);
    randombytes_buf(&self->process, sizeof self->process);
    return self;
}

void message_auth_free(message_auth *self)
{
    if (self == NULL)
        return;
    while (self->sessions.count > 0)
        message_auth_forget(self, self->sessions.items[self->sessions.count - 1].peer);
    free(self->sessions.items);
    free(self);
}

/* ---- Keys and tags, which are keyed BLAKE2b ---- */

static void derive_keys(const message_auth *self, auth_session *session)
{
    ASSERT(session->sent == 0 && !is_proven(session));
    crypto_generichash((uint8_t *)session->keys, sizeof session->keys,
                       (const uint8_t *)&session->transcript, sizeof session->transcript, self->key,
                       sizeof self->key);
}

/* The sizes come first, so that no two packets give the hash the same bytes. */
static void compute_tag(const auth_session *session, auth_role sender, uint8_t kind,
                        uint64_t counter, const packet *message, uint8_t tag[TAG_SIZE])
{
    ASSERT(message->frame_count <= MAX_FRAMES);
    struct {
        uint64_t kind, counter, header_size, frame_count, frame_sizes[MAX_FRAMES];
    } prefix = {kind, counter, message->header.size, message->frame_count, {0}};
    for (size_t i = 0; i < message->frame_count; i++)
        prefix.frame_sizes[i] = message->frames[i].size;

    crypto_generichash_state hash;
    crypto_generichash_init(&hash, session->keys[sender], SECRET_KEY_SIZE, TAG_SIZE);
    crypto_generichash_update(&hash, (const uint8_t *)&prefix, sizeof prefix);
    crypto_generichash_update(&hash, message->header.data, message->header.size);
    if (session->transcript.hello.link == PEER_COORDINATOR)
        for (size_t i = 0; i < message->frame_count; i++)
            crypto_generichash_update(&hash, message->frames[i].data, message->frames[i].size);
    crypto_generichash_final(&hash, tag, TAG_SIZE);
}

/* A counter may skip, because the transport loses messages when its queue is full. */
static bool verify(auth_session *session, uint8_t kind, packet *received)
{
    if (received->header.size < TRAILER_SIZE || received->frame_count > MAX_FRAMES)
        return false;
    received->header.size -= TRAILER_SIZE;
    const uint8_t *trailer = (const uint8_t *)received->header.data + received->header.size;
    uint64_t counter;
    memcpy(&counter, trailer, sizeof counter);
    uint8_t tag[TAG_SIZE];
    compute_tag(session, own_role(session->peer) == DIALLER ? LISTENER : DIALLER, kind, counter,
                received, tag);
    if (crypto_verify_16(tag, trailer + sizeof counter) != 0 || counter <= session->received)
        return false;
    session->received = counter;
    return true;
}

/* ---- Sending ---- */

/* Appends the trailer to a copy of the header. HELLO and RESET have no `session`, and so no tag. */
static void send_as(message_auth *self, auth_session *session, uint8_t kind, packet message)
{
    ASSERT(kind != DATA || is_proven(session));
    size_t size = message.header.size + (session != NULL ? TRAILER_SIZE : 1);
    buffer *header = buffer_take(self->pool, size);
    if (header == NULL)
        return;
    uint8_t *trailer = mempcpy(header->data, message.header.data, message.header.size);
    if (session != NULL) {
        uint64_t counter = ++session->sent;
        uint8_t *tag = mempcpy(trailer, &counter, sizeof counter);
        compute_tag(session, own_role(session->peer), kind, counter, &message, tag);
    }
    header->data[size - 1] = kind;
    message.header = (slice){header, header->data, size};
    self->transmit(self->context, &message);
    buffer_drop(header);
}

static void send_hello(message_auth *self, const auth_session *session)
{
    slice body = {NULL, &session->transcript.hello, sizeof(auth_hello)};
    send_as(self, NULL, HELLO, (packet){.peer = session->peer, .header = body});
}

static void send_reset(message_auth *self, peer_id peer)
{
    send_as(self, NULL, RESET, (packet){.peer = peer, .header.data = ""});
}

void message_auth_send(message_auth *self, const packet *sent)
{
    bool dials = own_role(sent->peer) == DIALLER;
    auth_session *session = find_session(self, sent->peer);
    if (session == NULL && dials)
        session = start_session(self, sent->peer);
    if (session == NULL) {
        send_reset(self, sent->peer); /* lets the transport find that the caller has gone */
    } else if (is_proven(session)) {
        send_as(self, session, DATA, *sent);
    } else if (dials) {
        if (session->waiting.count < MOST_WAITING)
            (void)packet_list_add(&session->waiting, sent);
        send_hello(self, session); /* it needs no timer, as the packets are repeated */
    }
}

/* ---- Receiving ---- */

/* No two open connections share a descriptor, so a new connection ends the session that has its
 * descriptor, and there are never more sessions than descriptors. Returns false for a late message
 * of an earlier connection. Stamps give that order, since a caller can choose its own peer id. */
static bool claim_descriptor(message_auth *self, int descriptor, uint64_t stamp)
{
    EACH (session, &self->sessions) {
        if (own_role(session->peer) != LISTENER || session->descriptor != descriptor)
            continue;
        if (stamp < session->stamp)
            return false;
        message_auth_forget(self, session->peer);
        break;
    }
    return true;
}

static void receive_hello(message_auth *self, const packet *received, int descriptor,
                          uint64_t stamp)
{
    auth_hello hello;
    memcpy(&hello, received->header.data, sizeof hello);
    auth_session *session = find_session(self, received->peer);
    /* A connection keeps its dialler. Otherwise a relay could have the answer to one dialler's
     * request accepted by another. */
    if (session != NULL &&
        memcmp(&session->transcript.hello, &hello, offsetof(auth_hello, nonce)) != 0)
        return;
    if (session == NULL || memcmp(&session->transcript.hello, &hello, sizeof hello) != 0) {
        if (!claim_descriptor(self, descriptor, stamp) ||
            (session = start_session(self, received->peer)) == NULL)
            return;
        session->descriptor = descriptor;
        session->stamp = stamp;
        session->transcript.hello = hello;
        derive_keys(self, session);
    }
    slice body = {NULL, session->transcript.listener_nonce, NONCE_SIZE};
    send_as(self, session, WELCOME, (packet){.peer = session->peer, .header = body});
}

static void receive_welcome(message_auth *self, auth_session *session, packet *received)
{
    memcpy(session->transcript.listener_nonce, received->header.data, NONCE_SIZE);
    derive_keys(self, session);
    if (!verify(session, WELCOME, received))
        return;
    EACH (waiting, &session->waiting)
        send_as(self, session, DATA, *waiting);
    packet_list_free(&session->waiting);
}

bool message_auth_receive(message_auth *self, packet *received, int descriptor, uint64_t stamp)
{
    size_t size = received->header.size;
    uint8_t kind = size > 0 ? ((const uint8_t *)received->header.data)[size - 1] : 0;
    auth_session *session = find_session(self, received->peer);
    if (own_role(received->peer) == LISTENER) {
        if (kind == DATA && session != NULL && verify(session, DATA, received))
            return true;
        if (kind == DATA)
            send_reset(self, received->peer);
        else if (kind == HELLO && size == sizeof(auth_hello) + 1)
            receive_hello(self, received, descriptor, stamp);
    } else if (session != NULL && is_proven(session)) {
        if (kind == DATA)
            return verify(session, DATA, received);
        if (kind == RESET && (session = start_session(self, received->peer)) != NULL)
            send_hello(self, session);
    } else if (session != NULL && kind == WELCOME && size == NONCE_SIZE + TRAILER_SIZE) {
        receive_welcome(self, session, received);
    }
    return false;
}
