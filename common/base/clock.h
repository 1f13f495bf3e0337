/* Time in nanoseconds. Only the code that does I/O reads the clock. Protocol logic is told the
 * time, so that the simulator can run it. */
#pragma once

#include <stdint.h>

typedef int64_t nanoseconds;

#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

/* Later than any real time, with room to add one to it. */
#define NEVER (INT64_MAX / 2)

/* The time on CLOCK_MONOTONIC. */
nanoseconds clock_now(void);

/* Saturates at about 30 years, which also stands for infinity and NaN. */
static inline nanoseconds from_seconds(double seconds)
{
    return seconds < 1e9 ? (nanoseconds)(seconds * 1e9) : SECOND * SECOND;
}

/* Clamps a length of time from a message or a file, so that no sum with it can overflow. */
static inline nanoseconds duration_from_wire(int64_t duration)
{
    return duration < 0 ? 0 : duration < SECOND * SECOND ? duration : SECOND * SECOND;
}

static inline double to_seconds(nanoseconds time)
{
    return (double)time / 1e9;
}

/* The time-out for poll() or epoll_wait() that lasts until `deadline`, or a minute at most. */
int clock_poll_timeout(nanoseconds deadline);
