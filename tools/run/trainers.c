#include "tools/run/trainers.h"

#include "common/base/list.h"
#include "tools/process/process_tree.h"
#include "tools/process/util.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* This keeps a crash loop slow. It also lets a Ctrl-C that killed a trainer reach the supervisor
 * before the trainer is restarted. */
#define RESTART_DELAY (100 * MILLISECOND)

#define KILL_AGAIN_AFTER (10 * SECOND)

/* ---- In the subreaper's process ---- */

static void set_number(const char *variable, uint32_t number)
{
    char text[16];
    snprintf(text, sizeof text, "%u", number);
    setenv(variable, text, 1);
}

static void set_variables(const trainer_process *trainer, const run_plan *plan,
                          const char *coordinator)
{
    setenv("CORF_COORDINATOR", coordinator, 1);
    set_number("CORF_RESTARTS", trainer->restarts);
    if (plan->once) { /* Inherited values would hide those that the launcher sets. */
        unsetenv("CORF_RANK");
        unsetenv("CORF_TRAINERS");
    } else {
        set_number("CORF_RANK", trainer->rank);
        set_number("CORF_TRAINERS", plan->trainers);
    }
}

static void join_parent_group(const void *context)
{
    setpgid(0, ((const run_context *)context)->parent_group);
}

/* The subreaper acts on no signal, because the supervisor sends those to the trainer itself. */
static int spawn_and_wait(const trainers *self, pid_t supervisor)
{
    pid_t trainer;
    if (process_tree_spawn(self->plan->command, join_parent_group, self->context, &trainer) !=
        CORF_OK) {
        say("%s", error_text());
        return EXIT_FAILURE;
    }
    while (getppid() == supervisor) {
        int exit_status;
        for (pid_t child; (child = process_tree_reap(&exit_status));)
            if (child == trainer)
                return exit_status;
        sigwaitinfo(&self->context->signals, NULL);
    }
    return EXIT_FAILURE;
}

/* ---- In the supervisor's process ---- */

static corf_status start(const trainers *self, trainer_process *trainer, const char *coordinator)
{
    ASSERT(trainer->is_due && !trainer->subreaper);
    pid_t supervisor = getpid();
    pid_t subreaper = fork();
    if (subreaper < 0)
        return fail(CORF_LIMIT, "cannot start %s: %s", trainer->name, strerror(errno));
    if (subreaper == 0) {
        prctl(PR_SET_NAME, "run-keeper");
        process_tree_become_root();
        set_variables(trainer, self->plan, coordinator);
        int exit_status = spawn_and_wait(self, supervisor);
        process_tree_end();
        _exit(exit_status);
    }
    trainer->subreaper = subreaper;
    trainer->is_due = false;
    trainer->failure = 0;
    trainer->evicted_as = NULL;
    trainer->kill_at = NEVER;
    return CORF_OK;
}

static void ask_to_end(trainer_process *trainer, int signal_number, double grace)
{
    if (!trainer->subreaper)
        return;
    if (signal_number && trainer->kill_at == NEVER)
        process_tree_signal(trainer->subreaper, signal_number);
    nanoseconds deadline = clock_now() + from_seconds(grace);
    trainer->kill_at = MIN(trainer->kill_at, deadline);
}

static void kill_if_late(trainer_process *trainer, nanoseconds now)
{
    if (!trainer->subreaper || now < trainer->kill_at)
        return;
    if (!trainer->evicted_as)
        say("%s did not end in time; killing it", trainer->name);
    process_tree_signal(trainer->subreaper, SIGKILL);
    trainer->kill_at = now + KILL_AGAIN_AFTER;
}

void trainers_init(trainers *self, const run_plan *plan, const run_context *context)
{
    self->plan = plan;
    self->context = context;
    if (plan->command)
        self->count = plan->once ? 1 : plan->trainers;
    ASSERT(self->count <= COUNT_OF(self->items));
    for (uint32_t i = 0; i < self->count; i++) {
        trainer_process *trainer = &self->items[i];
        trainer->rank = i;
        snprintf(trainer->name, sizeof trainer->name, plan->once ? "the command" : "trainer-%u", i);
    }
}

void trainers_schedule(trainers *self)
{
    EACH (trainer, self)
        trainer->is_due = true;
}

void trainers_restart(trainers *self, const trainer_process *failed, bool is_rigid,
                      const char *event)
{
    ASSERT(failed->restarts < self->plan->max_restarts);
    bool restarts_all = is_rigid && self->count > 1;
    say("%s; restarting %s (%u of %u)", event,
        restarts_all ? "all trainers, as they are not elastic" : "it", failed->restarts + 1,
        self->plan->max_restarts);
    EACH (trainer, self) {
        if (trainer != failed && !restarts_all)
            continue;
        ask_to_end(trainer, SIGTERM, self->plan->grace);
        trainer->is_due = true;
        trainer->restarts++;
    }
    self->next_start = clock_now() + RESTART_DELAY;
}

void trainers_end(trainers *self, int signal_number, double grace)
{
    EACH (trainer, self) {
        trainer->is_due = false;
        ask_to_end(trainer, signal_number, grace);
    }
}

void trainers_evict(trainers *self, pid_t process, const char *cause)
{
    EACH (trainer, self) {
        if (trainer->subreaper && trainer->kill_at == NEVER &&
            process_tree_includes(trainer->subreaper, process)) {
            trainer->evicted_as = cause;
            ask_to_end(trainer, SIGTERM, self->plan->grace);
        }
    }
}

void trainers_note_exit(trainers *self, pid_t child, int exit_status)
{
    ASSERT(child > 0);
    EACH (trainer, self) {
        if (trainer->subreaper != child)
            continue;
        trainer->subreaper = 0;
        /* A trainer that was evicted has failed, however politely it takes its SIGTERM. */
        trainer->failure =
            exit_status == EXIT_SUCCESS && trainer->evicted_as ? EXIT_FAILURE : exit_status;
    }
}

corf_status trainers_tend(trainers *self, const char *coordinator, nanoseconds now)
{
    bool may_start = now >= self->next_start;
    EACH (trainer, self) {
        kill_if_late(trainer, now);
        /* Trainers that restart together wait until the last of the old ones has ended. */
        may_start &= !(trainer->is_due && trainer->subreaper);
    }
    EACH (trainer, self)
        if (trainer->is_due && may_start)
            TRY(start(self, trainer, coordinator));
    return CORF_OK;
}

nanoseconds trainers_deadline(const trainers *self, nanoseconds now)
{
    nanoseconds deadline = NEVER;
    bool is_any_left = false;
    EACH (trainer, self) {
        if (trainer->subreaper)
            deadline = MIN(deadline, trainer->kill_at);
        if (trainer->is_due && now < self->next_start)
            deadline = MIN(deadline, self->next_start);
        is_any_left |= trainer->subreaper || trainer->is_due;
    }
    return is_any_left ? deadline : 0;
}

trainer_process *trainers_find_ended(trainers *self, bool has_failed)
{
    EACH (trainer, self) {
        ASSERT(!trainer->subreaper || !trainer->failure);
        if (!trainer->subreaper && !trainer->is_due && (trainer->failure != 0) == has_failed)
            return trainer;
    }
    return NULL;
}
