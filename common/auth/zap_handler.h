/* Decides who gets a connection. It sets ZeroMQ's security mechanism on each socket, and answers
 * for a listener in ZeroMQ's authentication protocol (ZAP, RFC 27). A caller that is refused here
 * never gets to send a message. It belongs to the thread that uses the sockets.
 *
 * CURVE needs nothing more. NULL shows nothing of the caller, so same_user.h checks it afterwards.
 * PLAIN only keeps out those who have never seen its password, which an eavesdropper or a false
 * listener learns, so message_auth.h does the real authentication. */
#pragma once

#include <zmq.h>

#include "common/auth/security.h"

/* If zap_handler_is_needed(), a REP socket must be bound here before the listener is, because
 * ZeroMQ admits everyone when it finds none. */
#define ZAP_HANDLER_URL "inproc://zeromq.zap.01"

enum { CURVE_KEY_SIZE = 32 };

typedef struct key_pair {
    uint8_t public[CURVE_KEY_SIZE], private[CURVE_KEY_SIZE];
} key_pair;

/* Each handshake gets a stamp, which its connection's messages carry as their User-Id. A caller
 * cannot choose it, and it rises from one connection on a descriptor to the next. It is the count
 * of handshakes, except that same_user.h supplies its own through this hook. */
typedef uint64_t zap_stamp(void *context);

typedef struct zap_handler {
    security security;
    char password[SECRET_TOKEN_SIZE]; /* only for PLAIN */
    key_pair listener, dialler;       /* only for CURVE */
    uint64_t handshakes;
    zap_stamp *stamp;
    void *context;
} zap_handler;

/* `stamp` is called only if security_is_by_user(). */
void zap_handler_init(zap_handler *self, const security *settings, zap_stamp *stamp, void *context);

static inline bool zap_handler_is_needed(const zap_handler *self)
{
    return self->security.level != SECURITY_OPEN || security_is_by_user(&self->security);
}

/* Call it before the socket binds or connects. Fails with CORF_IO, and then the socket must not be
 * used. */
corf_status zap_handler_secure_socket(const zap_handler *self, void *socket, bool listens);

/* Answers every request that waits on the socket at ZAP_HANDLER_URL. */
void zap_handler_answer(zap_handler *self, void *zap_socket);
