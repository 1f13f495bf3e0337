/* A time for each stretch of a training loop: until the first sign of progress, between later
 * ones, and inside each named section. 0 is none. */
#ifndef CORF_COMMON_TIMINGS_H
#define CORF_COMMON_TIMINGS_H

#include "common/clock.h"
#include "common/wire.h"

enum { MAX_SECTIONS = 32, SECTION_NAME_SIZE = 64 };

typedef struct timings {
    nanoseconds first, between;
    size_t count;
    struct section_time {
        char name[SECTION_NAME_SIZE];
        nanoseconds time;
    } sections[MAX_SECTIONS];
} timings;

/* A section's time, added as 0 if need be. NULL when there are MAX_SECTIONS others. */
nanoseconds *timings_section(timings *all, const char *name);

/* Raises each time to the message's, if that is longer. Takes NULL. */
void timings_raise(timings *all, const Wire__Timings *message);

typedef struct timings_message {
    Wire__Timings message;
    Wire__Section sections[MAX_SECTIONS], *pointers[MAX_SECTIONS];
} timings_message;

/* The result points into both arguments. */
Wire__Timings *timings_to_wire(timings *all, timings_message *room);

#endif
