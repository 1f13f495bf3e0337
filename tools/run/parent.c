#include "tools/run/parent.h"

#include "tools/process/process_tree.h"
#include "tools/process/sentinel.h"
#include "tools/process/util.h"
#include "tools/run/shutdown.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Lets a blocked signal have its usual effect. */
static void raise_unblocked(int signal_number)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal_number);
    signal(signal_number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
    raise(signal_number);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

/* Ctrl-Z has stopped the trainers, so the daemons must stop too, or they would evict them. */
static void suspend(pid_t supervisor_id)
{
    kill(-supervisor_id, SIGSTOP);
    raise_unblocked(SIGTSTP);
    kill(-supervisor_id, SIGCONT);
}

/* Returns the supervisor's exit status. `*ending_signal` is the last signal that asked the run to
 * end, if any did. */
static int forward_signals(const run_plan *plan, const run_context *context, pid_t supervisor_id,
                           pid_t *sentinel, int *ending_signal)
{
    for (;;) {
        int exit_status;
        for (pid_t child; (child = process_tree_reap(&exit_status));) {
            if (child == *sentinel)
                *sentinel = 0;
            if (child == supervisor_id)
                return exit_status;
        }
        bool is_orphaned = plan->owner && getppid() != plan->owner;
        if (is_orphaned && !plan->checkpoint_dir)
            return EXIT_FAILURE;
        if (is_orphaned && !*ending_signal)
            sigqueue(supervisor_id, *ending_signal = SIGTERM, (union sigval){0});

        int received = sigwaitinfo(&context->signals, NULL);
        if (received == SIGTSTP) {
            suspend(supervisor_id);
        } else if (received > 0 && received != SIGCHLD && received != SIGCONT) {
            /* Only the first signal is passed on to the trainers, so one answer is enough. */
            bool is_shared = sentinel_saw(sentinel, received);
            *ending_signal = received;
            sigqueue(supervisor_id, received,
                     (union sigval){.sival_int = is_shared ? SENT_TO_GROUP : 0});
        }
    }
}

int parent_run(const run_plan *plan)
{
    run_context context;
    if (context_init(&context, plan) != CORF_OK) {
        say("%s", error_text());
        return EXIT_FAILURE;
    }
    process_tree_become_root();
    pid_t sentinel = plan->command ? sentinel_start() : 0;
    pid_t supervisor_id = fork();
    if (supervisor_id < 0) {
        say("cannot start a process: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    if (supervisor_id == 0) {
        setpgid(0, 0);
        static supervisor state;
        supervisor_run(&state, plan, &context);
        return shutdown_run(&state);
    }

    int ending_signal = 0;
    int exit_status = forward_signals(plan, &context, supervisor_id, &sentinel, &ending_signal);
    sentinel_end(sentinel);
    if (access(context.folder, F_OK) == 0 && !plan->owner)
        say("the supervising process %s; ending the job", describe_exit(exit_status));
    context_clear_up(&context);
    if (ending_signal && ending_signal != SIGQUIT && exit_status != EXIT_FAILURE)
        /* A shell script stops only if its command dies by the signal. */
        raise_unblocked(ending_signal);
    return exit_status;
}
