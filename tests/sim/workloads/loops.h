/* Going through epochs in all the ways that a program may: reading ahead, on its own thread or
 * another, closing a loop early, and leaving the job in the middle of one. */
#ifndef CORF_TESTS_SIM_LOOPS_H
#define CORF_TESTS_SIM_LOOPS_H

#include "tests/sim/life.h"

enum { MOST_EPOCHS = 3, MOST_BATCHES = 24 };

typedef struct course {
    unsigned epochs, batches;
    corf_status (*train)(life *self, unsigned epoch, unsigned batch);
    corf_status (*end_epoch)(life *self, unsigned epoch); /* may be NULL */

    /* Whether trainers may leave an epoch for the next, or stop it; and where one has. */
    bool may_skip, may_stop;
    bool skipped[MOST_EPOCHS], stopped[MOST_EPOCHS];
} course;

corf_status loops_run(life *self, course *plan);

#endif
