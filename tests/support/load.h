/* Two trainers that keep a job busy while a test does its worst, and the exact check afterwards. */
#pragma once

#include "tests/support/checks.h"

typedef struct load {
    corf_mode mode;
    process *trainers[2];
} load;

/* Plain steps. At the end, every push must have counted once, with no rollback. */
load start_steps(corf_mode mode);
void assert_steps_are_exact(const load *running);

/* A SYNC batch loop, which is stopped at the end. It must then have the bits of an undisturbed run
 * of as many batches. */
load start_loop(void);
void assert_loop_is_exact(const load *running);
