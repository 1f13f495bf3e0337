/* The process that the user started. It passes signals on, and clears up after the supervisor. */
#include "common/base.h"
#include "tools/run/family.h"
#include "tools/run/run.h"
#include "tools/run/witness.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

void clear_up(const run_context *context)
{
    family_end();
    remove_folder(context->folder);
}

/* Only names it: nothing is on disk until there are two processes to remove it. */
static corf_status name_folder(const run_plan *plan, char folder[PATH_MAX])
{
    const char *parent = plan->data_dir ? plan->data_dir : getenv("TMPDIR");
    if (!parent || !*parent)
        parent = "/tmp";
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) != sizeof unique)
        return fail(CORF_IO, "cannot get a random number: %s", strerror(errno));
    if (snprintf(folder, PATH_MAX, "%s/corf-run-%016" PRIx64, parent, unique) >= PATH_MAX)
        return fail(CORF_INVALID, "the path is too long: %s", parent);
    return CORF_OK;
}

static void take_over_signals(sigset_t *watched)
{
    static const int always[] = {SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
    sigemptyset(watched);
    for (size_t i = 0; i < COUNT_OF(always); i++)
        sigaddset(watched, always[i]);
    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN) /* as it is under nohup */
        sigaddset(watched, SIGHUP);

    sigset_t blocked = *watched;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGTTOU);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
}

/* Lets a blocked signal have its usual effect. */
static void succumb_to(int signal_number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal_number);
    signal(signal_number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(signal_number);
    sigprocmask(SIG_BLOCK, &only, NULL);
}

/* Ctrl-Z has stopped the trainers. Daemons that ran on would evict them. */
static void suspend(pid_t supervisor)
{
    kill(-supervisor, SIGSTOP);
    succumb_to(SIGTSTP);
    kill(-supervisor, SIGCONT);
}

/* Returns the supervisor's exit status. `*ended_by` is the signal that asked it to end, if any. */
static int attend(const run_plan *plan, const run_context *context, pid_t supervisor,
                  pid_t *witness, int *ended_by)
{
    for (;;) {
        int exit_status;
        for (pid_t child; (child = family_reap(&exit_status));) {
            if (child == *witness)
                *witness = 0;
            if (child == supervisor)
                return exit_status;
        }
        bool is_orphaned = plan->owner && getppid() != plan->owner;
        if (is_orphaned && !plan->checkpoint_dir)
            return EXIT_FAILURE;
        if (is_orphaned && !*ended_by)
            sigqueue(supervisor, *ended_by = SIGTERM, (union sigval){0});

        int received = sigwaitinfo(&context->signals, NULL);
        if (received == SIGTSTP) {
            suspend(supervisor);
        } else if (received > 0 && received != SIGCHLD && received != SIGCONT) {
            /* Only the first signal is passed on to the trainers, so one answer is enough. */
            bool is_shared = witness_saw(witness, received);
            *ended_by = received;
            sigqueue(supervisor, received,
                     (union sigval){.sival_int = is_shared ? SENT_TO_GROUP : 0});
        }
    }
}

int front_run(const run_plan *plan)
{
    run_context context = {.front = getpid(), .front_group = getpgrp()};
    if (name_folder(plan, context.folder) != CORF_OK) {
        say("%s", error_text());
        return EXIT_FAILURE;
    }
    take_over_signals(&context.signals);
    family_found();
    pid_t witness = plan->command ? witness_start() : 0;
    pid_t supervisor = fork();
    if (supervisor < 0) {
        say("cannot start a process: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    if (supervisor == 0) {
        setpgid(0, 0);
        return supervise(plan, &context);
    }

    int ended_by = 0;
    int exit_status = attend(plan, &context, supervisor, &witness, &ended_by);
    witness_end(witness);
    if (access(context.folder, F_OK) == 0 && !plan->owner)
        say("the supervising process %s; ending the job", describe_exit(exit_status));
    clear_up(&context);
    if (ended_by && ended_by != SIGQUIT && exit_status != EXIT_FAILURE)
        succumb_to(ended_by); /* so that a shell script stops too */
    return exit_status;
}
