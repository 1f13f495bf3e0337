/* Whether to keep looking for a message, or to sleep. A wake-up costs tens of microseconds, so
 * looking pays while answers come soon and the core has nothing better to do. */
#ifndef CORF_COMMON_SPIN_H
#define CORF_COMMON_SPIN_H

#include "common/base.h"
#include "common/clock.h"

/* What one thread's past waits have shown. Zeroed, it is ready. */
typedef struct spinner {
    bool off;
    int credit;                /* from waits that were short */
    nanoseconds began, until;  /* of the present wait; of its looking */
    nanoseconds crowded_until; /* others want the core: no looking before this */
    nanoseconds crowded_for;
} spinner;

/* A wait begins. Returns whether to look at all. */
bool spin_begin(spinner *self, nanoseconds now, nanoseconds deadline);

/* Offers the core to other threads, and returns whether to look again. */
bool spin_pause(spinner *self);

/* The wait is over, by looking or after a sleep. */
void spin_end(spinner *self, nanoseconds now);

#endif
