#include "common/auth/handshake_monitor.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"

void handshake_monitor_init(handshake_monitor *self, const security *settings)
{
    *self = (handshake_monitor){.level = settings->level, .warn = settings->warn};
}

void handshake_monitor_note_success(handshake_monitor *self)
{
    self->hang_ups = 0;
    self->has_succeeded = true;
}

/* ---- The listener's side ---- */

static const nanoseconds warning_interval = 5 * SECOND;

static void warn_sparingly(handshake_monitor *self, handshake_warning kind, const char *message)
{
    if (self->warn == NULL || clock_now() < self->quiet_until[kind])
        return;
    self->quiet_until[kind] = clock_now() + warning_interval;
    self->warn(message);
}

void handshake_monitor_note_stranger(handshake_monitor *self)
{
    char message[REASON_SIZE + 32];
    snprintf(message, sizeof message, "refused a connection: %s", error_text());
    warn_sparingly(self, WARNING_USER, message);
}

void handshake_monitor_note_refusal(handshake_monitor *self, uint16_t event, uint32_t value)
{
    static const char *const mismatches[] = {
        [SECURITY_OPEN] =
            "refused a connection with a secret, as this process has no --secret-file",
        [SECURITY_AUTHENTICATED] = "refused a connection that has no secret, or lacks --no-encrypt",
        [SECURITY_ENCRYPTED] = "refused a connection that has no secret, or has --no-encrypt",
    };
    bool broke_rules = event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL;
    bool mismatch = broke_rules && value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
    bool wrong = event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH ||
                 (broke_rules && value == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC);
    /* Anything else is a port scan or a health check. */
    if (mismatch)
        warn_sparingly(self, WARNING_LEVEL, mismatches[self->level]);
    else if (wrong)
        warn_sparingly(self, WARNING_SECRET, "refused a connection whose secret is not this job's");
}

/* ---- The dialler's side ---- */

/* These are offsets in ZeroMQ's greeting (RFC 23). A peer sends its mechanism once it has seen the
 * other's opening. */
enum { GREETING_OPENING = 11, GREETING_MECHANISM = 12, GREETING_SIZE = 64 };

static const nanoseconds greeting_time = 500 * MILLISECOND;

/* A listener that cannot decrypt just hangs up, as one that is dying does. Only the first kind
 * does so again and again, and greets in between. */
enum { CONCLUSIVE_HANG_UPS = 3 };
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
    for (size_t size = 0; size < GREETING_SIZE;) {
        ssize_t count = becomes_ready(link, POLLIN, deadline)
                            ? recv(link, theirs + size, GREETING_SIZE - size, 0)
                            : 0;
        if (count <= 0)
            return false;
        size += (size_t)count;
    }
    /* The rest of the greeting lets the listener see the mismatch too, and log it. */
    send(link, ours + GREETING_OPENING, GREETING_SIZE - GREETING_OPENING, MSG_NOSIGNAL);
    return theirs[0] == ours[0];
}

/* ZeroMQ does not tell the peer's mechanism. Often it never learns it, because the peer has seen
 * the mismatch first and hung up. */
static bool probe_level(const handshake_monitor *self, const endpoint *remote,
                        security_level *level)
{
    int link = socket(remote->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (link < 0)
        return false;
    char greeting[GREETING_SIZE];
    bool greeted = (connect(link, &remote->any, sizeof *remote) == 0 || errno == EINPROGRESS) &&
                   exchange_greetings(link, security_mechanism(self->level), greeting);
    close(link);
    for (*level = SECURITY_OPEN; greeted && *level <= SECURITY_ENCRYPTED; ++*level)
        if (strcmp(greeting + GREETING_MECHANISM, security_mechanism(*level)) == 0)
            return true;
    return false;
}

static corf_status deny_mismatch(security_level ours, security_level theirs)
{
    if (ours == SECURITY_OPEN)
        return fail(CORF_DENIED,
                    "it needs the job's secret; give that with --secret-file "
                    "(CORF_SECRET_FILE)%s",
                    theirs == SECURITY_AUTHENTICATED ? " and --no-encrypt (CORF_NO_ENCRYPT=1)"
                                                     : "");
    if (theirs == SECURITY_OPEN)
        return fail(CORF_DENIED, "it has no secret and this process has one; give both the same "
                                 "--secret-file (CORF_SECRET_FILE)");
    return fail(CORF_DENIED,
                "%s; give --no-encrypt (CORF_NO_ENCRYPT=1) to the whole job or to none of it",
                theirs == SECURITY_ENCRYPTED ? "it encrypts and this process does not"
                                             : "it does not encrypt and this process does");
}

static corf_status deny_secret(void)
{
    return fail(CORF_DENIED, "its secret is not this process's; give both the same --secret-file "
                             "(CORF_SECRET_FILE)");
}

corf_status handshake_monitor_diagnose(handshake_monitor *self, unsigned events,
                                       const endpoint *remote)
{
    /* Anyone who takes the port while the coordinator restarts can fail a handshake, and must not
     * be able to end a running job by that. */
    if (self->has_succeeded && self->level != SECURITY_OPEN)
        return CORF_OK;
    security_level theirs;
    if (events & ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        return deny_secret();
    if (!probe_level(self, remote, &theirs)) {
        self->hang_ups = 0;
        return CORF_OK;
    }
    if (theirs != self->level)
        return deny_mismatch(self->level, theirs);
    if (self->hang_ups == 0 || clock_now() - self->first_hang_up > hang_ups_time) {
        self->hang_ups = 0;
        self->first_hang_up = clock_now();
    }
    return ++self->hang_ups >= CONCLUSIVE_HANG_UPS && theirs != SECURITY_OPEN ? deny_secret()
                                                                              : CORF_OK;
}
