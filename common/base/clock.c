#include "common/base/clock.h"

#include <time.h>

#include "common/base/base.h"

nanoseconds clock_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int clock_poll_timeout(nanoseconds deadline)
{
    nanoseconds left = deadline - clock_now();
    if (left <= 0)
        return 0;
    return (int)divide_up((uint64_t)MIN(left, 60 * SECOND), MILLISECOND);
}
