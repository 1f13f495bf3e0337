#include "tools/process/sentinel.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define QUESTION SIGRTMIN

/* This is the sentinel's whole life. The question carries the number of a signal, and the answer
 * becomes the exit status. */
static bool answer_question(pid_t parent, const sigset_t *question)
{
    prctl(PR_SET_NAME, "run-witness");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    siginfo_t query;
    while (getppid() == parent) {
        if (sigwaitinfo(question, &query) < 0)
            continue;
        sigset_t pending;
        sigpending(&pending);
        return sigismember(&pending, query.si_value.sival_int) == 1;
    }
    return false;
}

pid_t sentinel_start(void)
{
    sigset_t question;
    sigemptyset(&question);
    sigaddset(&question, QUESTION);
    sigprocmask(SIG_BLOCK, &question, NULL);
    pid_t parent = getpid();
    pid_t sentinel = fork();
    if (sentinel == 0)
        _exit(answer_question(parent, &question));
    return sentinel > 0 ? sentinel : 0;
}

bool sentinel_saw(pid_t *sentinel, int signal_number)
{
    pid_t process = *sentinel;
    *sentinel = 0;
    if (!process)
        return false;
    if (sigqueue(process, QUESTION, (union sigval){.sival_int = signal_number}) != 0)
        sentinel_end(process);
    kill(process, SIGCONT);
    int status;
    return waitpid(process, &status, 0) == process && WIFEXITED(status) && WEXITSTATUS(status);
}

void sentinel_end(pid_t sentinel)
{
    if (sentinel)
        kill(sentinel, SIGKILL);
}
