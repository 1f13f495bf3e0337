/* The graceful shutdown of a run's job, which does all that it can to keep the tables. It goes on
 * to each next step only if the one before has not saved them:
 *
 *   1. It asks the coordinator to stop, which writes a last checkpoint in the run's own folder.
 *   2. If that folder refuses the checkpoint, it asks again with each spare folder.
 *   3. If all refuse, it keeps the job up and repeats 1 and 2, so that someone can make room.
 *   4. It kills the coordinator, and the servers save their rows alone.
 *
 * The user can give up at any step with another signal. */
#pragma once

#include "tools/run/supervisor.h"

/* Follows supervisor_run(). It ends every process, tells the user where the tables are, and returns
 * the run's exit status. */
int shutdown_run(supervisor *run);
