/* A duration for each phase of a training loop, for detecting hangs: until the first sign of
 * progress, between later ones, and inside each named section. The same struct holds the longest
 * times that have been seen, and the time-outs that are made from them. 0 means none. */
#pragma once

#include "common/base/clock.h"
#include "common/protocol/wire.h"

enum { MAX_SECTIONS = 32, SECTION_NAME_SIZE = 64 };

typedef struct timings {
    nanoseconds first, between;
    size_t count;
    struct section_time {
        char name[SECTION_NAME_SIZE];
        nanoseconds time;
    } sections[MAX_SECTIONS];
} timings;

/* A section's time, which starts as 0. NULL when there are MAX_SECTIONS others. */
nanoseconds *timings_section(timings *self, const char *name);

/* Raises each time to the message's, if that is longer. Takes NULL. */
void timings_raise(timings *self, const Wire__Timings *message);

/* The memory that a Wire__Timings points into. */
typedef struct timings_message {
    Wire__Timings message;
    Wire__Section sections[MAX_SECTIONS], *pointers[MAX_SECTIONS];
} timings_message;

/* The result points into both arguments. */
Wire__Timings *timings_to_wire(timings *self, timings_message *storage);
