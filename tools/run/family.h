/* Child processes and their descendants, wherever those move: to another process group, another
 * session, or out from under a dead parent. For single-threaded callers that block all signals. */
#ifndef CORF_TOOLS_RUN_FAMILY_H
#define CORF_TOOLS_RUN_FAMILY_H

#include "common/error.h"

#include <sys/types.h>

/* Makes this process the parent of its orphaned descendants. It gets SIGCONT when its own parent
 * may have died, which wakes it even if it is stopped: it should then look at getppid(). */
void family_found(void);

/* Runs a program in a child that is killed if the caller dies. The child first calls `prepare`.
 * If it cannot run the program, it says so and exits with 127. */
corf_status family_spawn(char *const *arguments, void (*prepare)(const void *context),
                         const void *context, pid_t *child);

/* Whether `process` is a descendant of `ancestor`. */
bool family_includes(pid_t ancestor, pid_t process);

/* Signals the descendants of `ancestor`, having woken those that are stopped. */
void family_signal(pid_t ancestor, int signal_number);

/* Ends and reaps all the caller's descendants: SIGTERM, and SIGKILL a second later. */
void family_end(void);

/* An exit status as a shell gives it: 128 + N for signal N. */
int shell_status(int wait_status);

/* Reaps a child that has ended and gives such a status, or returns 0. */
pid_t family_reap(int *exit_status);

/* "exited with status 3" or "was killed by SIGSEGV". Valid until the next call. */
const char *describe_exit(int exit_status);

#endif
