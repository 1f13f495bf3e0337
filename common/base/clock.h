/* Time. Only shells read the clock; protocol logic is told the time. */
#ifndef CORF_COMMON_CLOCK_H
#define CORF_COMMON_CLOCK_H

#include <stdint.h>

typedef int64_t nanoseconds;

#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

/* Later than any real time, with room to add one to it. */
#define NEVER (INT64_MAX / 2)

/* Monotonic. */
nanoseconds clock_now(void);

static inline nanoseconds from_seconds(double seconds)
{
    return seconds < 1e9 ? (nanoseconds)(seconds * 1e9) : SECOND * SECOND;
}

/* For a length of time in a message or a file, so that no sum with it can overflow. */
static inline nanoseconds duration_from_wire(int64_t given)
{
    return given < 0 ? 0 : given < SECOND * SECOND ? given : SECOND * SECOND;
}

static inline double to_seconds(nanoseconds time)
{
    return (double)time / 1e9;
}

/* The time-out for poll() or epoll_wait() that lasts until `deadline`, or a minute at most. */
int clock_poll_timeout(nanoseconds deadline);

#endif
