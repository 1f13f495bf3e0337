#include "tools/run/witness.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define QUESTION SIGRTMIN

static bool testify(pid_t parent, const sigset_t *question)
{
    prctl(PR_SET_NAME, "run-witness");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    siginfo_t asked;
    while (getppid() == parent) {
        if (sigwaitinfo(question, &asked) < 0)
            continue;
        sigset_t pending;
        sigpending(&pending);
        return sigismember(&pending, asked.si_value.sival_int) == 1;
    }
    return false;
}

pid_t witness_start(void)
{
    sigset_t question;
    sigemptyset(&question);
    sigaddset(&question, QUESTION);
    sigprocmask(SIG_BLOCK, &question, NULL);
    pid_t parent = getpid();
    pid_t witness = fork();
    if (witness == 0)
        _exit(testify(parent, &question));
    return witness > 0 ? witness : 0;
}

bool witness_saw(pid_t *witness, int signal_number)
{
    pid_t asked = *witness;
    *witness = 0;
    if (!asked)
        return false;
    if (sigqueue(asked, QUESTION, (union sigval){.sival_int = signal_number}) != 0)
        witness_end(asked);
    kill(asked, SIGCONT);
    int status;
    return waitpid(asked, &status, 0) == asked && WIFEXITED(status) && WEXITSTATUS(status);
}

void witness_end(pid_t witness)
{
    if (witness)
        kill(witness, SIGKILL);
}
