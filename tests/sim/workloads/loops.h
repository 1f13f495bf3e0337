/* Going through epochs in all the ways that a program may: reading ahead, on its own thread or
 * another, closing a loop early, and leaving the job in the middle of one. */
#pragma once

#include "tests/sim/incarnation.h"

enum { MOST_EPOCHS = 3, MOST_BATCHES = 24 };

typedef struct course {
    unsigned epochs, batches;
    corf_status (*train)(incarnation *self, unsigned epoch, unsigned batch);
    corf_status (*end_epoch)(incarnation *self, unsigned epoch); /* may be NULL */

    /* Whether trainers may leave an epoch for the next, or stop it; and where one has. */
    bool may_skip, may_stop;
    bool skipped[MOST_EPOCHS], stopped[MOST_EPOCHS];
    bool is_like_loader; /* in SYNC, all trainers reserve one batch ahead and end their own steps */
} course;

corf_status loops_run(incarnation *self, course *plan);
