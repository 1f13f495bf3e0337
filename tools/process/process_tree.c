#include "tools/process/process_tree.h"

#include "common/base/base.h"
#include "common/base/clock.h"
#include "tools/process/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CANNOT_RUN = 127 };

void process_tree_become_root(void)
{
    /* If SIGCHLD were ignored, as it may be by inheritance, children would leave no status. */
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGCONT);
}

corf_status process_tree_spawn(char *const *arguments, void (*prepare)(const void *context),
                               const void *context, pid_t *child)
{
    pid_t parent = getpid();
    pid_t forked = fork();
    if (forked < 0)
        return fail(CORF_LIMIT, "cannot start %s: %s", arguments[0], strerror(errno));
    if (forked > 0) {
        *child = forked;
        return CORF_OK;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    prepare(context);
    sigset_t no_signals;
    sigemptyset(&no_signals);
    signal(SIGINT, SIG_DFL); /* A shell script starts a background job with SIGINT ignored. */
    sigprocmask(SIG_SETMASK, &no_signals, NULL);
    execvp(arguments[0], arguments);
    say("cannot run '%s': %s", arguments[0], strerror(errno));
    _exit(CANNOT_RUN);
}

/* Returns 0 if the process has ended. */
static pid_t parent_of(pid_t process)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)process);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[MAX(length, 0)] = '\0';
    /* The line is "PID (NAME) STATE PARENT ...", and NAME may hold anything. */
    const char *after_name = strrchr(text, ')');
    if (!after_name || strlen(after_name) < sizeof ") S ")
        return 0;
    return (pid_t)strtol(after_name + strlen(") S "), NULL, 10);
}

bool process_tree_includes(pid_t root, pid_t process)
{
    while (process > 1) {
        process = parent_of(process);
        if (process == root)
            return true;
    }
    return false;
}

void process_tree_signal(pid_t root, int signal_number)
{
    ASSERT(root > 1 || root == getpid()); /* Otherwise it would reach the whole machine. */
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process_tree_includes(root, process)) {
            kill(process, SIGCONT);
            kill(process, signal_number);
        }
    }
    closedir(processes);
}

static bool await_childless(nanoseconds timeout)
{
    nanoseconds deadline = clock_now() + timeout;
    for (;;) {
        pid_t reaped = waitpid(-1, NULL, WNOHANG);
        if (reaped < 0)
            return true;
        if (reaped == 0 && clock_now() >= deadline)
            return false;
        if (reaped == 0)
            poll(NULL, 0, 1);
    }
}

void process_tree_end(void)
{
    if (await_childless(0))
        return;
    process_tree_signal(getpid(), SIGTERM);
    if (await_childless(SECOND))
        return;
    /* One pass is not enough, because a process may fork between being listed and being killed. */
    for (int attempt = 0; attempt < 200; attempt++) {
        process_tree_signal(getpid(), SIGKILL);
        if (await_childless(50 * MILLISECOND))
            return;
    }
    say("some processes did not end on SIGKILL, and are left behind");
}

int shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? EXIT_SIGNALLED + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

pid_t process_tree_reap(int *exit_status)
{
    int status;
    pid_t child = waitpid(-1, &status, WNOHANG);
    if (child <= 0)
        return 0;
    *exit_status = shell_status(status);
    return child;
}

const char *describe_exit(int exit_status)
{
    static const char *const names[] = {
        [SIGHUP] = "HUP",   [SIGINT] = "INT",   [SIGQUIT] = "QUIT", [SIGILL] = "ILL",
        [SIGABRT] = "ABRT", [SIGBUS] = "BUS",   [SIGFPE] = "FPE",   [SIGKILL] = "KILL",
        [SIGSEGV] = "SEGV", [SIGPIPE] = "PIPE", [SIGALRM] = "ALRM", [SIGTERM] = "TERM",
    };
    static char text[48];
    size_t signal_number = (size_t)(exit_status - EXIT_SIGNALLED);
    if (signal_number < COUNT_OF(names) && names[signal_number])
        snprintf(text, sizeof text, "was killed by SIG%s", names[signal_number]);
    else
        snprintf(text, sizeof text, "exited with status %d", exit_status);
    return text;
}
