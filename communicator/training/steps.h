/* Ending a step, and barriers. These drive the machine of core/step_state.h. A step is sealed, its
 * writes are acknowledged, and then it is reported to the coordinator if the mode needs that. In
 * SYNC this is the trainer's part of a two-phase commit, and the report may go ahead by way of the
 * shards.
 *
 * The functions that take a waiter are for the thread that has CHANNEL_STEP. */
#pragma once

#include "communicator/training/training.h"

/* For what cannot be inside a batch loop. The second also waits for CHANNEL_STEP, and takes it. */
corf_status step_check_outside_loop(const comm_core *core, const char *what);
corf_status step_take_channel(waiter *waiting);

/* Outside SYNC: seals the current step, unless a time-out has left one sealed, and waits until the
 * servers have all that the mode requires. */
corf_status step_finish(training *self, waiter *waiting);

/* Then tells the coordinator of the step, if the mode needs that, and waits as it says. */
corf_status step_report(training *self, waiter *waiting);

/* In SYNC: as step_finish(), and then sends `report`, whose answer the caller awaits. The report
 * names the current contribution and counts the step. The trainer expects to pull again after so
 * many `commits`. A step that is already sealed keeps the report that it was sealed with. */
corf_status step_submit(training *self, waiter *waiting, Wire__Request *report, uint64_t commits);

/* Completes any step that a time-out has left. */
corf_status step_resume(training *self, waiter *waiting);

/* Does all of these: it ends a whole step, or the rest of one. */
corf_status step_end(training *self, waiter *waiting);

/* Discards the pushes of the current step, if the mode allows that. */
void step_drop(training *self);

/* Drops the current step if it began before the last rollback, and returns whether it did. */
bool step_drop_undone(training *self);

/* Takes the result of a step or of a round's report. Returns CORF_ROLLED_BACK once for each
 * rollback, and that also stands for any LOST_WORK, so that a flush does not report it again. */
corf_status step_report_rollback(training *self, corf_status status);

/* As corf_barrier(). It takes the channel itself. */
corf_status step_barrier(training *self);
