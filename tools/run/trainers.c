#include "tools/run/trainers.h"

#include "common/base.h"
#include "tools/run/family.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static void set_number(const char *variable, uint32_t number)
{
    char text[16];
    snprintf(text, sizeof text, "%u", number);
    setenv(variable, text, 1);
}

static void set_variables(const trainer *trainer, const run_plan *plan, const char *coordinator)
{
    setenv("CORF_COORDINATOR", coordinator, 1);
    set_number("CORF_RESTARTS", trainer->restarts);
    if (plan->once) { /* inherited ones would hide the launcher's own */
        unsetenv("CORF_RANK");
        unsetenv("CORF_TRAINERS");
    } else {
        set_number("CORF_RANK", trainer->rank);
        set_number("CORF_TRAINERS", plan->trainers);
    }
}

static void join_front(const void *context)
{
    setpgid(0, ((const run_context *)context)->front_group);
}

/* The keeper's life. It acts on no signal: the supervisor sends those to the trainer itself. */
static int keep(const run_plan *plan, const run_context *context, pid_t supervisor)
{
    pid_t trainer;
    if (family_spawn(plan->command, join_front, context, &trainer) != CORF_OK) {
        say("%s", error_text());
        return EXIT_FAILURE;
    }
    while (getppid() == supervisor) {
        int exit_status;
        for (pid_t child; (child = family_reap(&exit_status));)
            if (child == trainer)
                return exit_status;
        sigwaitinfo(&context->signals, NULL);
    }
    return EXIT_FAILURE;
}

corf_status trainer_start(trainer *trainer, const run_plan *plan, const run_context *context,
                          const char *coordinator)
{
    pid_t supervisor = getpid();
    pid_t keeper = fork();
    if (keeper < 0)
        return fail(CORF_LIMIT, "cannot start %s: %s", trainer->name, strerror(errno));
    if (keeper == 0) {
        prctl(PR_SET_NAME, "run-keeper");
        family_found();
        set_variables(trainer, plan, coordinator);
        int exit_status = keep(plan, context, supervisor);
        family_end();
        _exit(exit_status);
    }
    trainer->keeper = keeper;
    trainer->is_due = false;
    trainer->failure = 0;
    trainer->evicted_as = NULL;
    trainer->kill_at = NEVER;
    return CORF_OK;
}

void trainer_end(trainer *trainer, int signal_number, double grace)
{
    if (!trainer->keeper)
        return;
    if (signal_number && trainer->kill_at == NEVER)
        family_signal(trainer->keeper, signal_number);
    nanoseconds deadline = clock_now() + from_seconds(grace);
    trainer->kill_at = MIN(trainer->kill_at, deadline);
}

void trainer_enforce(trainer *trainer, nanoseconds now)
{
    if (!trainer->keeper || now < trainer->kill_at)
        return;
    if (!trainer->evicted_as)
        say("%s did not end in time; killing it", trainer->name);
    family_signal(trainer->keeper, SIGKILL);
    trainer->kill_at = now + 10 * SECOND;
}
