/* Explains why ZeroMQ's handshakes fail, from the events of a socket monitor. A listener warns of
 * the connections that it refuses, and a dialler works out which option it has wrong.
 *
 * None of this is authenticated, so it never changes the level of security.
 * It belongs to the thread that uses the sockets. */
#pragma once

#include <zmq.h>

#include "common/auth/security.h"
#include "common/base/clock.h"

/* The events that a socket monitor has to report. */
enum {
    HANDSHAKE_FAILURES = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                         ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH
};

typedef enum handshake_warning {
    WARNING_SECRET,
    WARNING_LEVEL,
    WARNING_USER,
    WARNINGS
} handshake_warning;

typedef struct handshake_monitor {
    security_level level;
    void (*warn)(const char *message);
    nanoseconds quiet_until[WARNINGS];
    bool has_succeeded;
    unsigned hang_ups; /* of one dialled link, in quick succession */
    nanoseconds first_hang_up;
} handshake_monitor;

void handshake_monitor_init(handshake_monitor *self, const security *settings);

/* Takes one of a listener's HANDSHAKE_FAILURES, and warns of it, though not of each in a flood. */
void handshake_monitor_note_refusal(handshake_monitor *self, uint16_t event, uint32_t value);

/* Warns likewise of a caller that was refused for the reason in this thread's error message. */
void handshake_monitor_note_stranger(handshake_monitor *self);

/* Notes that a handshake of the dialled link has succeeded. */
void handshake_monitor_note_success(handshake_monitor *self);

/* Takes all the failures that the link to `remote` has had since the last call. Fails with
 * CORF_DENIED once it is sure that the two ends differ in their level or their secret, unless
 * this process has a secret and has got through before. It may block for half a second. */
corf_status handshake_monitor_diagnose(handshake_monitor *self, unsigned events,
                                       const endpoint *remote);
