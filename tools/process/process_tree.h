/* A process tree: the caller's children and all their descendants, even those that move to another
 * process group or session, or whose parent dies. It rests on Linux's child subreapers and
 * parent-death signals (see prctl(2)).
 *
 * The caller has one thread, and blocks the signals that it acts on. An exit status here is a
 * shell's: 128 + N stands for signal N. */
#pragma once

#include "common/base/error.h"

#include <sys/types.h>

enum { EXIT_SIGNALLED = 128 };

/* Makes the caller a subreaper, which adopts its orphaned descendants. When its own parent may have
 * died it gets SIGCONT, which wakes it even if it is stopped. It should then check getppid(). */
void process_tree_become_root(void);

/* Runs a program in a child that is killed if the caller dies. The child first calls `prepare`. If
 * it cannot run the program, it says so and exits with 127. */
corf_status process_tree_spawn(char *const *arguments, void (*prepare)(const void *context),
                               const void *context, pid_t *child);

/* Whether `process` is a descendant of `root`. */
bool process_tree_includes(pid_t root, pid_t process);

/* Signals the descendants of `root`, and first wakes those that are stopped. */
void process_tree_signal(pid_t root, int signal_number);

/* Reaps one child that has ended and returns its id, or returns 0 at once if there is none. */
pid_t process_tree_reap(int *exit_status);

/* Ends and reaps all the caller's descendants: it sends SIGTERM, and SIGKILL a second later. */
void process_tree_end(void);

/* Converts a status from waitpid() to an exit status. */
int shell_status(int wait_status);

/* Returns "exited with status 3" or "was killed by SIGSEGV", which is valid until the next call. */
const char *describe_exit(int exit_status);
