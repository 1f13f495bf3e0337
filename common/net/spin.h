/* Adaptive spinning: decides whether to keep polling for a message, or to sleep. A wake-up costs
 * tens of microseconds, so spinning pays while answers come soon and the core has nothing else to
 * do. */
#pragma once

#include "common/base/base.h"
#include "common/base/clock.h"

/* What one thread's past waits have shown. Zeroed, it is ready. */
typedef struct spinner {
    bool off;
    int credit;                /* short waits earn it, and long ones use it up */
    nanoseconds began, until;  /* when the present wait began, and when it stops spinning */
    nanoseconds crowded_until; /* others want the core: no spinning before this */
    nanoseconds crowded_for;
} spinner;

/* Begins a wait, and returns whether to spin at all. */
bool spin_begin(spinner *self, nanoseconds now, nanoseconds deadline);

/* Offers the core to other threads, and returns whether to go on spinning. */
bool spin_pause(spinner *self);

/* Ends the wait, whether it spun or slept. */
void spin_end(spinner *self, nanoseconds now);
