/* Who gets a connection, and why not. This is ZeroMQ's handshake: CURVE with encryption, PLAIN
 * without, and NULL with no secret. A stranger is turned away before any message of theirs is
 * taken in. NULL's handshake shows nothing of the caller; trust_users.h takes it from there.
 *
 * PLAIN's password is derived from the secret, but a wiretap learns it, and it does not vouch for
 * the listener. trust_seals.h makes up for both. */
#ifndef CORF_COMMON_TRUST_GATE_H
#define CORF_COMMON_TRUST_GATE_H

#include <zmq.h>

#include "common/clock.h"
#include "common/trust.h"

/* If gate_is_kept(), a REP socket must be bound here before the listener is: ZeroMQ admits everyone
 * when it finds none. */
#define GATE_KEEPER_URL "inproc://zeromq.zap.01"

/* A monitor's events that the gate needs to hear of. */
enum {
    GATE_EVENTS = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                  ZMQ_EVENT_HANDSHAKE_FAILED_AUTH
};

enum { GATE_KEY_SIZE = 32, GATE_COMPLAINTS = 3 };

typedef struct key_pair {
    uint8_t public[GATE_KEY_SIZE], private[GATE_KEY_SIZE];
} key_pair;

typedef struct gate {
    trust trust;
    key_pair listener, dialler; /* CURVE's */
    nanoseconds quiet_until[GATE_COMPLAINTS];
    unsigned hang_ups; /* of one dialled link, in quick succession; a success is to clear it */
    nanoseconds first_hang_up;

    /* If set, gives a handshake the number that all messages of its connection will carry. */
    uint64_t (*stamp)(void *context);
    void *context;
} gate;

void gate_init(gate *self, const trust *given);

static inline bool gate_is_kept(const gate *self)
{
    return self->trust.level != TRUST_OPEN || trust_is_by_user(&self->trust);
}

/* Call it before the socket binds or connects. */
corf_status gate_guard(const gate *self, void *socket, bool listens);

/* Answers all that waits on the socket at GATE_KEEPER_URL. */
void gate_answer(const gate *self, void *keeper);

/* Takes one of GATE_EVENTS from a listener, and complains, though not of each in a flood. */
void gate_note_refusal(gate *self, uint16_t event, uint32_t value);

/* Likewise of a caller that has been turned away for this thread's sentence. */
void gate_note_stranger(gate *self);

/* Takes all that a link to `remote` has had since the last call, and fails with CORF_DENIED once it
 * is sure that the two do not trust each other. It may block for half a second. */
corf_status gate_diagnose(gate *self, unsigned events, const endpoint *remote);

#endif
