/* The threads of simulated processes: coroutines that run until they sleep. */
#pragma once

#include "tests/sim/world.h"

typedef struct fiber fiber;

/* Runs `body` to its end, whatever becomes of `owner`. */
fiber *fiber_start(process *owner, void (*body)(void *), void *argument);

/* These three are for the fiber that is running. fiber_wait() also ends at fiber_wake(). */
void fiber_sleep(nanoseconds time);
void fiber_wait(nanoseconds deadline);
void fiber_join(const fiber *other);

/* Takes NULL. */
void fiber_wake(fiber *self);
