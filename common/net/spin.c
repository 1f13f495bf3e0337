#include "common/net/spin.h"

#include <sched.h>

enum { MOST_CREDIT = 8, COST_OF_A_LONG_WAIT = 2 };

static const nanoseconds longest_spin = MILLISECOND;
static const nanoseconds preemption_time = MILLISECOND; /* a yield this long means contention */
static const nanoseconds longest_crowded = 200 * MILLISECOND;

bool spin_begin(spinner *self, nanoseconds now, nanoseconds deadline)
{
    self->began = now;
    self->until = MIN(now + longest_spin, deadline);
    return !self->off && self->credit > 0 && now >= self->crowded_until && now < self->until;
}

/* A sleeper would have got the core back at once, where one that yields waits out the other
 * thread's whole time slice. So each time that this happens again, spinning stops for twice as
 * long. */
static void note_contention(spinner *self, nanoseconds now)
{
    bool again = now < self->crowded_until + longest_crowded / 8;
    self->crowded_for = again ? MIN(2 * self->crowded_for, longest_crowded) : preemption_time;
    self->crowded_until = now + self->crowded_for;
}

bool spin_pause(spinner *self)
{
    nanoseconds before = clock_now();
    sched_yield();
    nanoseconds now = clock_now();
    if (now - before >= preemption_time)
        note_contention(self, now);
    return now < self->until;
}

void spin_end(spinner *self, nanoseconds now)
{
    int earned = now - self->began < longest_spin ? 1 : -COST_OF_A_LONG_WAIT;
    self->credit = MIN(MAX(self->credit + earned, -COST_OF_A_LONG_WAIT), MOST_CREDIT);
}
