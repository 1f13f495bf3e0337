/* The program's work as a whole: flushing it, saving it in a checkpoint, and losing it in a
 * rollback. A batch loop redoes what a rollback has undone. All other changes to the job are the
 * program's to redo, so they are counted here, and the program is told if any were lost. */
#pragma once

#include "communicator/core/control.h"
#include "communicator/modes/mode.h"
#include "communicator/peers/peers.h"

typedef struct training {
    comm_core *core;
    table_set *tables;
    const mode *mode;
    peer_set *peers;
    uint64_t flushed_pushes; /* The step state's count of pushes when the last flush began. */
    uint64_t changes;        /* Those made outside batch loops. */
    uint64_t saved_changes;  /* How many of them a checkpoint is known to have. */
} training;

/* As corf_flush(). */
corf_status training_flush(training *self, waiter *waiting);

/* Whether the servers or the peers may lack something that the program has given them. */
bool training_needs_flush(const training *self);

/* Waits for a checkpoint. `changes` is the count from before the flush that has just succeeded. */
corf_status training_await_checkpoint(training *self, waiter *waiting, uint64_t changes,
                                      uint64_t *number);

/* Flushes, and waits for a checkpoint. */
corf_status training_checkpoint(training *self, waiter *waiting, uint64_t *number);

/* Takes the result of a call that changes the job, and gives what the program should get. In a loop
 * that is never CORF_ROLLED_BACK, since the loop does the work again. */
corf_status training_count_change(training *self, corf_status status);

/* Follows the rollback that the view has just told of, and keeps any LOST_WORK. */
void training_roll_back(training *self, bool has_had_loops);
