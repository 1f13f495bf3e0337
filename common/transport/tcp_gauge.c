#include "common/transport/tcp_gauge.h"

#include <netinet/in.h>

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

/* The kernel of a hung process acknowledges probes for ever, so they are too few bytes to count. */
enum { LEAST_BACKLOG = 1024 };

/* TCP has retransmitted five times by then, and the default heartbeat time-out leaves time for a
 * new connection. */
static const nanoseconds dropped_after = 8 * SECOND;

/* A receiver that is only not reading answers the probes of its closed window, and causes no
 * retransmissions. The time of the last acknowledgement would mislead: when only one direction is
 * dropped, the other end's own retransmissions keep renewing it. */
static bool is_unanswered(const struct tcp_info *info)
{
    return info->tcpi_retransmits > 0 || info->tcpi_probes > 1;
}

tcp_motion tcp_gauge_read(tcp_gauge *self, int descriptor, nanoseconds now)
{
    struct tcp_info info = {0};
    int backlog;
    if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
        ioctl(descriptor, SIOCOUTQ, &backlog) != 0)
        return MOTION_NONE;
    tcp_gauge before = *self;
    *self = (tcp_gauge){true, info.tcpi_bytes_acked, info.tcpi_bytes_received, backlog, now};
    if (!before.has_baseline)
        return MOTION_NONE;
    if (self->received != before.received)
        return MOTION_RECEIVING;
    if (self->acknowledged != before.acknowledged)
        return before.backlog >= LEAST_BACKLOG ? MOTION_SENDING : MOTION_NONE;
    if (before.backlog > 0)
        self->stalled_since = before.stalled_since;
    bool dropped = now - self->stalled_since >= dropped_after && is_unanswered(&info);
    return dropped ? MOTION_DROPPED : MOTION_NONE;
}
