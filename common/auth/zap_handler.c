#include "common/auth/zap_handler.h"

#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/base.h"

/* Every dialler of a job has one credential, and every listener one key pair. */
void zap_handler_init(zap_handler *self, const security *settings, zap_stamp *stamp, void *context)
{
    ASSERT(stamp != NULL || !security_is_by_user(settings));
    *self = (zap_handler){.security = *settings, .stamp = stamp, .context = context};
    if (settings->level == SECURITY_AUTHENTICATED)
        secret_token(&settings->secret, "plain password", self->password);
    if (settings->level != SECURITY_ENCRYPTED)
        return;
    secret_derive(&settings->secret, "curve listener", self->listener.private);
    secret_derive(&settings->secret, "curve dialler", self->dialler.private);
    crypto_scalarmult_base(self->listener.public, self->listener.private);
    crypto_scalarmult_base(self->dialler.public, self->dialler.private);
}

/* ---- Socket options ---- */

static bool set(void *socket, int option, const void *value, size_t size)
{
    return zmq_setsockopt(socket, option, value, size) == 0;
}

static bool secure_socket(const zap_handler *self, void *socket, bool listens)
{
    /* A domain makes ZeroMQ ask the handler even under NULL, and refuse its oldest protocols. */
    if (listens && zap_handler_is_needed(self) && !set(socket, ZMQ_ZAP_DOMAIN, "corf", 4))
        return false;
    const int yes = 1;
    if (self->security.level == SECURITY_OPEN)
        return true;
    if (self->security.level == SECURITY_AUTHENTICATED)
        return listens
                   ? set(socket, ZMQ_PLAIN_SERVER, &yes, sizeof yes)
                   : set(socket, ZMQ_PLAIN_USERNAME, "corf", 4) &&
                         set(socket, ZMQ_PLAIN_PASSWORD, self->password, strlen(self->password));
    if (listens)
        return set(socket, ZMQ_CURVE_SERVER, &yes, sizeof yes) &&
               set(socket, ZMQ_CURVE_SECRETKEY, self->listener.private, CURVE_KEY_SIZE);
    return set(socket, ZMQ_CURVE_SERVERKEY, self->listener.public, CURVE_KEY_SIZE) &&
           set(socket, ZMQ_CURVE_PUBLICKEY, self->dialler.public, CURVE_KEY_SIZE) &&
           set(socket, ZMQ_CURVE_SECRETKEY, self->dialler.private, CURVE_KEY_SIZE);
}

corf_status zap_handler_secure_socket(const zap_handler *self, void *socket, bool listens)
{
    if (secure_socket(self, socket, listens))
        return CORF_OK;
    return fail(CORF_IO, "this build of ZeroMQ does not take %s security: %s",
                security_mechanism(self->security.level), zmq_strerror(errno));
}

/* ---- Requests ---- */

enum { ZAP_PART_SIZE = 128 };

typedef struct zap_part {
    char bytes[ZAP_PART_SIZE];
    size_t size;
} zap_part;

/* A request's id is its second part, and its credential is its last. Returns false when no request
 * waits. */
static bool read_request(void *zap_socket, zap_part *id, zap_part *credential)
{
    for (int index = 0, more = 1; more; index++) {
        int size = TEMP_FAILURE_RETRY(
            zmq_recv(zap_socket, credential->bytes, ZAP_PART_SIZE, ZMQ_DONTWAIT));
        if (size < 0)
            return false;
        credential->size = MIN((size_t)size, ZAP_PART_SIZE);
        if (index == 1)
            *id = *credential;
        zmq_getsockopt(zap_socket, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
    }
    return true;
}

static bool matches(const zap_part *credential, const void *expected, size_t size)
{
    return credential->size == size && sodium_memcmp(credential->bytes, expected, size) == 0;
}

static bool admits(const zap_handler *self, const zap_part *credential)
{
    if (self->security.level == SECURITY_AUTHENTICATED)
        return matches(credential, self->password, sizeof self->password - 1);
    return self->security.level == SECURITY_OPEN ||
           matches(credential, self->dialler.public, CURVE_KEY_SIZE);
}

static void send_part(void *zap_socket, const char *bytes, size_t size, int flags)
{
    TEMP_FAILURE_RETRY(zmq_send(zap_socket, bytes, size, ZMQ_DONTWAIT | flags));
}

void zap_handler_answer(zap_handler *self, void *zap_socket)
{
    ASSERT(zap_handler_is_needed(self));
    for (zap_part id = {0}, credential; read_request(zap_socket, &id, &credential);) {
        char stamp[24];
        snprintf(stamp, sizeof stamp, "%" PRIu64,
                 security_is_by_user(&self->security) ? self->stamp(self->context)
                                                      : ++self->handshakes);
        send_part(zap_socket, "1.0", 3, ZMQ_SNDMORE);
        send_part(zap_socket, id.bytes, id.size, ZMQ_SNDMORE);
        send_part(zap_socket, admits(self, &credential) ? "200" : "400", 3, ZMQ_SNDMORE);
        send_part(zap_socket, "", 0, ZMQ_SNDMORE); /* the status as text */
        send_part(zap_socket, stamp, strlen(stamp), ZMQ_SNDMORE);
        send_part(zap_socket, "", 0, 0); /* metadata */
    }
}
