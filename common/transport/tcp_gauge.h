/* Reads from the kernel (TCP_INFO) what ZeroMQ does not tell about a connection: whether bytes are
 * crossing it while no message is complete yet, and whether the other end has stopped acknowledging
 * them. That tells a slow link from a dead one. */
#pragma once

#include <stdbool.h>

#include "common/base/clock.h"

/* Zero it whenever a message has arrived. The next reading then only sets a baseline. */
typedef struct tcp_gauge {
    bool has_baseline;
    uint64_t acknowledged, received; /* bytes */
    int backlog;                     /* bytes that the other end had yet to acknowledge */
    nanoseconds stalled_since;
} tcp_gauge;

typedef enum tcp_motion {
    MOTION_NONE,
    MOTION_SENDING,   /* the other end's kernel is taking a backlog */
    MOTION_RECEIVING, /* whether or not it is also sending */
    MOTION_DROPPED,   /* nothing comes back, as when a firewall has forgotten the connection */
} tcp_motion;

/* Tells what has happened since the last reading. */
tcp_motion tcp_gauge_read(tcp_gauge *self, int descriptor, nanoseconds now);
