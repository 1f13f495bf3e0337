/* The parent is the process that the user started, and the root of a run's supervision tree:
 *
 *   parent                  passes signals on to the supervisor        parent.c
 *     sentinel              notices the signals that the group gets    ../process/sentinel.c
 *     supervisor            starts, watches and restarts the rest,     supervisor.c
 *                           and then saves and stops the job           shutdown.c
 *       coordinator, servers                                           daemons.c
 *       subreaper           ends whatever one trainer leaves behind    trainers.c
 *         trainer
 *
 * `ps` shows the helpers as run-witness, run-supervisor and run-keeper.
 *
 * The parent and the supervisor each clear up when the other is killed. Trainers are in the
 * parent's process group, so that they have the terminal. The supervisor leads a group of its own
 * with the daemons and the subreapers, so they outlive a Ctrl-C, or a SIGKILL to the parent's
 * group. Each of these processes has one thread that acts, and no signal handler. */
#pragma once

#include "tools/run/plan.h"

/* Carries out the plan, and returns the exit status once nothing that it started is left. It
 * returns in the supervisor's process too, so the caller must do no more than exit. */
int parent_run(const run_plan *plan);
