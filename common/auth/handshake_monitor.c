#include "common/trust_gate.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base.h"
#include "common/text.h"

static const char password_purpose[] = "gate password";
static const char *const mechanisms[] = {
    [TRUST_OPEN] = "NULL", [TRUST_AUTHENTICATED] = "PLAIN", [TRUST_ENCRYPTED] = "CURVE"};

static void derive_pair(const secret *from, const char *purpose, key_pair *pair)
{
    secret_derive(from, purpose, pair->private);
    crypto_scalarmult_base(pair->public, pair->private);
}

void gate_init(gate *self, const trust *given)
{
    *self = (gate){.trust = *given};
    if (given->level != TRUST_ENCRYPTED)
        return;
    derive_pair(&given->secret, "curve listener", &self->listener);
    derive_pair(&given->secret, "curve dialler", &self->dialler);
}

static bool set(void *socket, int option, const void *value, size_t size)
{
    return zmq_setsockopt(socket, option, value, size) == 0;
}

static bool guard_listener(const gate *self, void *socket)
{
    const int yes = 1;
    if (!set(socket, ZMQ_ZAP_DOMAIN, "corf", strlen("corf")))
        return false;
    if (self->trust.level == TRUST_OPEN)
        return true;
    if (self->trust.level == TRUST_AUTHENTICATED)
        return set(socket, ZMQ_PLAIN_SERVER, &yes, sizeof yes);
    return set(socket, ZMQ_CURVE_SERVER, &yes, sizeof yes) &&
           set(socket, ZMQ_CURVE_SECRETKEY, self->listener.private, GATE_KEY_SIZE);
}

static bool guard_dialler(const gate *self, void *socket)
{
    if (self->trust.level == TRUST_ENCRYPTED)
        return set(socket, ZMQ_CURVE_SERVERKEY, self->listener.public, GATE_KEY_SIZE) &&
               set(socket, ZMQ_CURVE_PUBLICKEY, self->dialler.public, GATE_KEY_SIZE) &&
               set(socket, ZMQ_CURVE_SECRETKEY, self->dialler.private, GATE_KEY_SIZE);
    char password[SECRET_TOKEN_SIZE];
    secret_token(&self->trust.secret, password_purpose, password);
    return set(socket, ZMQ_PLAIN_USERNAME, "corf", strlen("corf")) &&
           set(socket, ZMQ_PLAIN_PASSWORD, password, strlen(password));
}

corf_status gate_guard(const gate *self, void *socket, bool listens)
{
    if (listens ? !gate_is_kept(self) || guard_listener(self, socket)
                : self->trust.level == TRUST_OPEN || guard_dialler(self, socket))
        return CORF_OK;
    return fail(CORF_IO, "this build of ZeroMQ does not take %s security: %s",
                mechanisms[self->trust.level], zmq_strerror(errno));
}

/* ---- The listener's side ---- */

/* A request of ZeroMQ's authentication protocol, RFC 27. Its credential comes last. */
enum { ZAP_REQUEST_ID = 1, ZAP_PARTS = 8, ZAP_PART_SIZE = 128 };

typedef struct zap_part {
    char text[ZAP_PART_SIZE];
    size_t size;
} zap_part;

/* Returns the number of parts kept; 0 when nothing waits. */
static size_t read_request(void *keeper, zap_part parts[ZAP_PARTS])
{
    size_t count = 0;
    for (int more = 1; more; zmq_getsockopt(keeper, ZMQ_RCVMORE, &more, &(size_t){sizeof more})) {
        count = MIN(count + 1, ZAP_PARTS);
        zap_part *part = &parts[count - 1];
        int size = TEMP_FAILURE_RETRY(zmq_recv(keeper, part->text, ZAP_PART_SIZE, ZMQ_DONTWAIT));
        if (size < 0)
            return 0;
        part->size = MIN((size_t)size, ZAP_PART_SIZE - 1);
        part->text[part->size] = '\0';
    }
    return count;
}

static bool admits(const gate *self, const zap_part *credential)
{
    if (self->trust.level == TRUST_OPEN)
        return true;
    if (self->trust.level == TRUST_AUTHENTICATED)
        return secret_token_matches(&self->trust.secret, password_purpose, credential->text);
    return credential->size == GATE_KEY_SIZE &&
           sodium_memcmp(credential->text, self->dialler.public, GATE_KEY_SIZE) == 0;
}

static void send_part(void *keeper, const char *text, size_t size, bool more)
{
    TEMP_FAILURE_RETRY(zmq_send(keeper, text, size, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)));
}

void gate_answer(const gate *self, void *keeper)
{
    zap_part parts[ZAP_PARTS] = {0};
    for (size_t count; (count = read_request(keeper, parts)) > 0;) {
        char user[24] = "";
        if (self->stamp != NULL)
            snprintf(user, sizeof user, "%" PRIu64, self->stamp(self->context));
        send_part(keeper, "1.0", 3, true);
        send_part(keeper, parts[ZAP_REQUEST_ID].text, parts[ZAP_REQUEST_ID].size, true);
        send_part(keeper, admits(self, &parts[count - 1]) ? "200" : "400", 3, true);
        send_part(keeper, "", 0, true); /* the status as text */
        send_part(keeper, user, strlen(user), true);
        send_part(keeper, "", 0, false); /* metadata */
    }
}

static const nanoseconds complain_every = 5 * SECOND;

enum complaint { WRONG_SECRET, MISMATCH, OTHER_USER };

static void complain(gate *self, enum complaint kind, const char *sentence)
{
    if (self->trust.complain == NULL || clock_now() < self->quiet_until[kind])
        return;
    self->quiet_until[kind] = clock_now() + complain_every;
    self->trust.complain(sentence);
}

void gate_note_stranger(gate *self)
{
    char sentence[SENTENCE_SIZE + 32];
    snprintf(sentence, sizeof sentence, "refused a connection: %s", error_text());
    complain(self, OTHER_USER, sentence);
}

void gate_note_refusal(gate *self, uint16_t event, uint32_t value)
{
    static const char *const mismatches[] = {
        [TRUST_OPEN] = "refused a connection with a secret, as this process has no --secret-file",
        [TRUST_AUTHENTICATED] = "refused a connection that has no secret, or lacks --no-encrypt",
        [TRUST_ENCRYPTED] = "refused a connection that has no secret, or has --no-encrypt",
    };
    bool broke_rules = event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL;
    bool mismatch = broke_rules && value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
    bool wrong = event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH ||
                 (broke_rules && value == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC);
    /* Anything else is a port scan or a health check. */
    if (mismatch)
        complain(self, MISMATCH, mismatches[self->trust.level]);
    else if (wrong)
        complain(self, WRONG_SECRET, "refused a connection whose secret is not this job's");
}

/* ---- The dialler's side ---- */

/* ZeroMQ's greeting, RFC 23. A peer sends its mechanism once it has seen the other's opening. */
enum { GREETING_OPENING = 11, GREETING_MECHANISM = 12, GREETING_SIZE = 64 };

static const nanoseconds greeting_time = 500 * MILLISECOND;

/* A listener that cannot decrypt just hangs up, as one that is dying does. Only the first kind
 * does so again and again, and greets in between. */
enum { TELLING_HANG_UPS = 3 };
static const nanoseconds hang_ups_time = 10 * SECOND;

static bool becomes_ready(int link, short events, nanoseconds deadline)
{
    struct pollfd watched = {.fd = link, .events = events};
    return TEMP_FAILURE_RETRY(poll(&watched, 1, clock_poll_timeout(deadline))) == 1;
}

static bool exchange_greetings(int link, const char *mechanism, char theirs[GREETING_SIZE])
{
    nanoseconds deadline = clock_now() + greeting_time;
    char ours[GREETING_SIZE] = {[0] = (char)0xff, [9] = 0x7f, [10] = 3};
    memcpy(ours + GREETING_MECHANISM, mechanism, strlen(mechanism) + 1);
    if (!becomes_ready(link, POLLOUT, deadline) ||
        send(link, ours, GREETING_OPENING, MSG_NOSIGNAL) != GREETING_OPENING)
        return false;
    for (size_t have = 0; have < GREETING_SIZE;) {
        ssize_t got = becomes_ready(link, POLLIN, deadline)
                          ? recv(link, theirs + have, GREETING_SIZE - have, 0)
                          : 0;
        if (got <= 0)
            return false;
        have += (size_t)got;
    }
    /* So that the listener, too, sees a mismatch and logs it. */
    send(link, ours + GREETING_OPENING, GREETING_SIZE - GREETING_OPENING, MSG_NOSIGNAL);
    return theirs[0] == ours[0];
}

/* ZeroMQ does not tell the peer's mechanism. Often it never learns it, because the peer has seen
 * the mismatch first and hung up. */
static bool ask_level(const gate *self, const endpoint *remote, trust_level *level)
{
    int link = socket(remote->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link < 0)
        return false;
    char greeting[GREETING_SIZE];
    bool greeted = (connect(link, &remote->any, sizeof *remote) == 0 || errno == EINPROGRESS) &&
                   exchange_greetings(link, mechanisms[self->trust.level], greeting);
    close(link);
    for (*level = TRUST_OPEN; greeted && *level <= TRUST_ENCRYPTED; ++*level)
        if (strcmp(greeting + GREETING_MECHANISM, mechanisms[*level]) == 0)
            return true;
    return false;
}

static corf_status deny_mismatch(trust_level ours, trust_level theirs)
{
    if (ours == TRUST_OPEN)
        return fail(CORF_DENIED,
                    "it needs the job's secret; give that with --secret-file "
                    "(CORF_SECRET_FILE)%s",
                    theirs == TRUST_AUTHENTICATED ? " and --no-encrypt (CORF_NO_ENCRYPT=1)" : "");
    if (theirs == TRUST_OPEN)
        return fail(CORF_DENIED, "it has no secret and this process has one; give both the same "
                                 "--secret-file (CORF_SECRET_FILE)");
    return fail(CORF_DENIED,
                "%s; give --no-encrypt (CORF_NO_ENCRYPT=1) to the whole job or to none of it",
                theirs == TRUST_ENCRYPTED ? "it encrypts and this process does not"
                                          : "it does not encrypt and this process does");
}

static corf_status deny_secret(void)
{
    return fail(CORF_DENIED, "its secret is not this process's; give both the same --secret-file "
                             "(CORF_SECRET_FILE)");
}

corf_status gate_diagnose(gate *self, unsigned events, const endpoint *remote)
{
    trust_level theirs;
    if (events & ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        return deny_secret();
    if (!ask_level(self, remote, &theirs)) {
        self->hang_ups = 0;
        return CORF_OK;
    }
    if (theirs != self->trust.level)
        return deny_mismatch(self->trust.level, theirs);
    if (self->hang_ups == 0 || clock_now() - self->first_hang_up > hang_ups_time) {
        self->hang_ups = 0;
        self->first_hang_up = clock_now();
    }
    return ++self->hang_ups >= TELLING_HANG_UPS && theirs != TRUST_OPEN ? deny_secret() : CORF_OK;
}
