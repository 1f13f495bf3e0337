/* Writes that have taken effect when they return, in every mode: assignments, removals, clears and
 * shrinks. They bypass the steps and the queues of pushes, as in a write-through cache. */
#pragma once

#include "communicator/access/write_input.h"

/* Sends a write, which it takes, and waits for that one alone. */
corf_status assign_write(waiter *waiting, const mode *mode, write_op *write);

/* The same for a call's input, with a deadline of its own. */
corf_status assign_input(table *target, const mode *mode, write_input input);
