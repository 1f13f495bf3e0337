#include "tools/run/supervisor.h"

#include "common/checkpoint/files.h"
#include "common/program/options.h"
#include "tools/process/process_tree.h"
#include "tools/process/util.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define START_TIMEOUT (60 * SECOND)
#define POLL_WHILE_STARTING (5 * MILLISECOND)
#define POLL_WHILE_TRAINING (500 * MILLISECOND)

/* ---- Changes of state ---- */

/* The first reason to end gives the exit status. The trainers get the signal, unless it is 0. */
static void begin_ending(supervisor *self, int exit_status, int signal_number)
{
    if (self->state == RUN_ENDING)
        return;
    self->state = RUN_ENDING;
    self->exit_status = exit_status;
    trainers_end(&self->trainers, signal_number, self->plan->grace);
}

static void end_on_failure(supervisor *self, corf_status status)
{
    if (status == CORF_OK)
        return;
    say("%s", error_text());
    begin_ending(self, EXIT_FAILURE, SIGTERM);
}

static void begin_awaiting_servers(supervisor *self)
{
    ASSERT(self->state == RUN_AWAITING_COORDINATOR);
    self->state = RUN_AWAITING_SERVERS;
    self->next_poll = clock_now() + POLL_WHILE_STARTING;
    /* One server goes first, so that a mistake in their options is reported only once. */
    end_on_failure(self, daemons_start_servers(&self->daemons, 1));
}

static void begin_training(supervisor *self)
{
    ASSERT(self->state == RUN_AWAITING_SERVERS);
    self->state = RUN_TRAINING;
    self->has_trained = true;
    trainers_schedule(&self->trainers);
    if (!self->plan->command)
        dprintf(STDOUT_FILENO, "%s\n", self->daemons.address);
}

void supervisor_fail(supervisor *self)
{
    ASSERT(self->state == RUN_ENDING);
    self->exit_status = EXIT_FAILURE;
}

/* ---- Input: the coordinator's status ---- */

static bool job_was_stopped(const supervisor *self)
{
    return self->job.was_stopping || self->daemons.has_stopped;
}

/* Once the job is over, no restart can help. */
static bool job_is_over(const supervisor *self)
{
    return job_was_stopped(self) || self->job.has_failed;
}

static void on_status(supervisor *self)
{
    job_watch *job = &self->job;
    if (self->state == RUN_AWAITING_SERVERS && job->servers > 0)
        end_on_failure(self, daemons_start_servers(&self->daemons, self->plan->servers));
    if (self->state == RUN_AWAITING_SERVERS && job->servers >= self->plan->servers)
        begin_training(self);
    size_t cursor = 0;
    pid_t process;
    for (const char *cause; (cause = job_watch_next_evicted(job, &cursor, &process));) {
        daemons_kill_server(&self->daemons, process);
        trainers_evict(&self->trainers, process, cause);
    }
    if (self->state == RUN_TRAINING) {
        const trainer_process *finished = trainers_find_ended(&self->trainers, false);
        end_on_failure(self,
                       job_watch_check_start(job, self->plan, finished ? finished->name : NULL));
    }
    job_watch_tell_resumption(job);
    if (self->has_lost_server && job->is_starting)
        end_on_failure(self, fail(CORF_UNAVAILABLE, "the job cannot start without that server"));
}

void supervisor_poll_job(supervisor *self)
{
    if (job_watch_poll(&self->job, self->daemons.coordinator.id ? self->daemons.address : NULL))
        on_status(self);
    bool is_starting = self->state != RUN_TRAINING ||
                       (!self->job.knows_resumption && clock_now() < self->start_by);
    self->next_poll = clock_now() + (is_starting ? POLL_WHILE_STARTING : POLL_WHILE_TRAINING);
}

/* ---- Input: the exits of children ---- */

/* A daemon that exits by itself at the start has printed why, so nothing is added to that. */
static void on_early_exit(supervisor *self, const daemon_process *daemon, int exit_status)
{
    bool has_explained = exit_status == EXIT_FAILURE || exit_status == EXIT_USAGE;
    if (!has_explained)
        say("%s %s while starting", daemon->name, describe_exit(exit_status));
    begin_ending(self, has_explained ? exit_status : EXIT_FAILURE, SIGTERM);
}

static void on_coordinator_failure(supervisor *self, daemon_process *coordinator, int exit_status)
{
    if (job_is_over(self) || self->state == RUN_ENDING)
        say("%s %s", coordinator->name, describe_exit(exit_status));
    else if (daemons_claim_restart(&self->daemons, coordinator, exit_status))
        end_on_failure(self, daemons_start(&self->daemons, coordinator));
    else
        begin_ending(self, EXIT_FAILURE, SIGTERM);
}

/* The loss of a server does not end the run. If the job cannot do without it, its trainers fail. */
static void on_server_failure(supervisor *self, daemon_process *server, int exit_status)
{
    if (!self->plan->outlives_servers || job_is_over(self)) {
        say("%s %s", server->name, describe_exit(exit_status));
    } else if (daemons_claim_restart(&self->daemons, server, exit_status)) {
        end_on_failure(self, daemons_start(&self->daemons, server));
        return;
    }
    self->has_lost_server = true;
}

static void on_daemon_exit(supervisor *self, daemon_process *daemon, int exit_status)
{
    if (self->state < RUN_TRAINING)
        on_early_exit(self, daemon, exit_status);
    else if (exit_status != EXIT_SUCCESS && daemon == &self->daemons.coordinator)
        on_coordinator_failure(self, daemon, exit_status);
    else if (exit_status != EXIT_SUCCESS && self->state == RUN_TRAINING)
        on_server_failure(self, daemon, exit_status);
}

void supervisor_reap(supervisor *self)
{
    int exit_status;
    for (pid_t child; (child = process_tree_reap(&exit_status));) {
        daemon_process *daemon = daemons_note_exit(&self->daemons, child, exit_status);
        if (daemon)
            on_daemon_exit(self, daemon, exit_status);
        else
            trainers_note_exit(&self->trainers, child, exit_status);
    }
}

static void on_trainer_failure(supervisor *self, trainer_process *trainer)
{
    ASSERT(self->state == RUN_TRAINING);
    uint32_t allowed = self->plan->max_restarts;
    char event[96];
    if (trainer->evicted_as)
        snprintf(event, sizeof event, "%s was %s, and has been ended", trainer->name,
                 trainer->evicted_as);
    else
        snprintf(event, sizeof event, "%s %s", trainer->name, describe_exit(trainer->failure));
    if (!job_is_over(self) && trainer->restarts < allowed) {
        trainers_restart(&self->trainers, trainer, self->job.is_rigid, event);
        return;
    }
    bool is_dismissed = job_was_stopped(self) && !trainer->evicted_as;
    /* A job that ends by itself has dismissed nobody, so the user must hear of the failure. */
    if (is_dismissed && self->plan->exits_when_done)
        say("%s, and the job has ended", event);
    else if (is_dismissed)
        say("the job was stopped on request; ending its trainers");
    else if (job_is_over(self) || allowed == 0)
        say("%s; ending the job", event);
    else
        say("%s; giving up after %u restart%s", event, allowed, allowed == 1 ? "" : "s");
    begin_ending(self, trainer->failure, SIGTERM);
}

static void handle_trainer_failures(supervisor *self)
{
    trainer_process *failed = trainers_find_ended(&self->trainers, true);
    if (!failed || self->state != RUN_TRAINING)
        return;
    /* The trainer may have failed because the job is over, so the decision needs fresh news. */
    supervisor_poll_job(self);
    supervisor_reap(self);
    for (; failed && self->state == RUN_TRAINING;
         failed = trainers_find_ended(&self->trainers, true))
        on_trainer_failure(self, failed);
}

/* ---- Input: signals ---- */

void supervisor_take_signals(supervisor *self)
{
    struct signalfd_siginfo received;
    while (read(self->signals, &received, sizeof received) == sizeof received) {
        int number = (int)received.ssi_signo;
        if (number == SIGCHLD || number == SIGCONT || number == SIGTSTP)
            continue;
        /* A terminal that closes may send SIGHUP twice, which does not mean that anyone insists. */
        if (number == SIGHUP && self->interruptions > 0)
            continue;
        if (number == SIGINT && self->interruptions > 0)
            trainers_end(&self->trainers, 0, 0);
        begin_ending(self, EXIT_SIGNALLED + number, received.ssi_int == SENT_TO_GROUP ? 0 : number);
        /* The signal gives the exit status even if a trainer that it killed was noticed first. */
        if (self->interruptions++ == 0)
            self->exit_status = EXIT_SIGNALLED + number;
    }
}

/* ---- The event loop ---- */

/* Does what is due. Returns when to come back, or 0 if the run has no more use for the job. */
static nanoseconds advance(supervisor *self)
{
    if (self->state == RUN_AWAITING_COORDINATOR && *self->daemons.address)
        begin_awaiting_servers(self);
    if (self->state < RUN_TRAINING && clock_now() >= self->start_by)
        end_on_failure(self, fail(CORF_TIMEOUT, "the %s did not start within %g s",
                                  self->state == RUN_AWAITING_SERVERS ? "servers" : "coordinator",
                                  to_seconds(START_TIMEOUT)));
    handle_trainer_failures(self);
    if (self->state != RUN_ENDING && clock_now() >= self->next_poll)
        supervisor_poll_job(self);
    if (self->state < RUN_TRAINING)
        return MIN(self->start_by, self->next_poll);
    if (self->state == RUN_TRAINING && !self->plan->command)
        return self->next_poll = NEVER;
    nanoseconds now = clock_now();
    end_on_failure(self, trainers_tend(&self->trainers, self->daemons.address, now));
    nanoseconds deadline = trainers_deadline(&self->trainers, now);
    return self->state == RUN_TRAINING ? MIN(deadline, self->next_poll) : deadline;
}

static void await_input(supervisor *self, nanoseconds deadline)
{
    struct pollfd sources[] = {
        {self->daemons.announcements, POLLIN, 0},
        {self->plan->command ? -1 : STDIN_FILENO, POLLIN, 0},
        {self->signals, POLLIN, 0},
    };
    poll(sources, COUNT_OF(sources), clock_poll_timeout(deadline));
    if (sources[0].revents)
        daemons_read_announcement(&self->daemons);
    if (sources[1].revents)
        begin_ending(self, EXIT_SUCCESS, 0);
    supervisor_take_signals(self);
    supervisor_reap(self);
}

static corf_status set_up(supervisor *self)
{
    const char *data_dir = self->plan->data_dir;
    self->signals = signalfd(-1, &self->context->signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (self->signals < 0)
        return fail(CORF_LIMIT, "cannot watch for signals: %s", strerror(errno));
    if (data_dir && *data_dir)
        TRY(files_make_folder(data_dir));
    if (mkdir(self->context->folder, 0700) != 0)
        return fail(CORF_IO, "cannot make the folder %s: %s; choose another place with %s",
                    self->context->folder, strerror(errno), data_dir ? "--data-dir" : "$TMPDIR");
    return daemons_start(&self->daemons, &self->daemons.coordinator);
}

void supervisor_run(supervisor *self, const run_plan *plan, const run_context *context)
{
    self->plan = plan;
    self->context = context;
    self->start_by = clock_now() + START_TIMEOUT;
    self->next_poll = NEVER;
    daemons_init(&self->daemons, plan, context->folder);
    trainers_init(&self->trainers, plan, context);

    /* With a name of its own, it survives a kill of everything that is named corf. */
    prctl(PR_SET_NAME, "run-supervisor");
    process_tree_become_root();
    end_on_failure(self, set_up(self));
    for (nanoseconds deadline; getppid() == context->parent && (deadline = advance(self));)
        await_input(self, deadline);
    begin_ending(self, EXIT_SUCCESS, SIGTERM);
}
