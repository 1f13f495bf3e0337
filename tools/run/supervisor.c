/* Starts the cluster, then the trainers, and decides what to do when one of them ends. */
#include "common/base.h"
#include "tools/report.h"
#include "tools/run/daemons.h"
#include "tools/run/family.h"
#include "tools/run/trainers.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define START_TIMEOUT (60 * SECOND)
#define LOOK_WHILE_STARTING (5 * MILLISECOND)
#define LOOK_WHILE_RUNNING (500 * MILLISECOND)

#define STOP_IN_TURNS_OF (2 * SECOND)
#define STOP_SILENCE (10 * SECOND)

/* Keeps a crash loop slow, and lets a Ctrl-C that killed a trainer get here before its restart. */
#define RESTART_DELAY (100 * MILLISECOND)

enum { LEAST_DAEMON_RESTARTS = 3 };

typedef enum phase { AWAITING_COORDINATOR, AWAITING_SERVERS, RUNNING, ENDING } phase;

typedef struct supervisor {
    const run_plan *plan;
    const run_context *context;
    phase phase;
    int signals;
    int exit_status;
    uint32_t interruptions; /* signals that asked it to end */
    daemons daemons;
    uint32_t coordinator_restarts, server_restarts[CORF_MAX_PARTITIONS];
    bool has_lost_server;
    bool is_stopping; /* as the coordinator said at the last look */
    bool is_rigid;    /* the job is not elastic */
    bool has_stopped; /* the coordinator has exited well */
    bool is_over;     /* it has failed or was stopped, so that no restart can help */
    nanoseconds start_by, next_look, next_start;
    uint32_t count;
    trainer trainers[CORF_MAX_TRAINERS];
} supervisor;

/* The first reason to end gives the exit status. */
static void end_run(supervisor *self, int exit_status, int signal_number)
{
    if (self->phase == ENDING)
        return;
    self->phase = ENDING;
    self->exit_status = exit_status;
    for (uint32_t i = 0; i < self->count; i++) {
        self->trainers[i].is_due = false;
        trainer_end(&self->trainers[i], signal_number, self->plan->grace);
    }
}

static void must(supervisor *self, corf_status status)
{
    if (status == CORF_OK)
        return;
    say("%s", error_text());
    end_run(self, EXIT_FAILURE, SIGTERM);
}

static corf_options job_of(const supervisor *self, double timeout)
{
    corf_options job = CORF_OPTIONS_INIT;
    job.coordinator = self->daemons.address;
    job.timeout = timeout;
    return job;
}

/* ---- What the coordinator knows ---- */

static bool lists_process(const json_t *members, size_t from, json_int_t process)
{
    for (size_t i = from; i < json_array_size(members); i++)
        if (report_integer(json_array_get(members, i), "pid") == process)
            return true;
    return false;
}

static void end_evicted(supervisor *self, pid_t process, const char *cause)
{
    if (daemons_find_server(&self->daemons, process) >= 0)
        kill(process, SIGKILL);
    for (uint32_t i = 0; i < self->count; i++) {
        trainer *trainer = &self->trainers[i];
        if (trainer->keeper && trainer->kill_at == NEVER &&
            family_includes(trainer->keeper, process)) {
            trainer->evicted_as = cause;
            trainer_end(trainer, SIGTERM, self->plan->grace);
        }
    }
}

static void review_departures(supervisor *self, const json_t *report)
{
    const json_t *departed = json_object_get(report, "departed");
    for (size_t i = 0; i < json_array_size(departed); i++) {
        const json_t *departure = json_array_get(departed, i);
        bool is_hung = strcmp(report_text(departure, "cause"), "hung") == 0;
        bool is_silent = strcmp(report_text(departure, "cause"), "silent") == 0;
        bool is_client = strcmp(report_text(departure, "role"), "client") == 0;
        json_int_t process = report_integer(departure, "pid");
        /* One that has woken and joined anew needs no help. */
        if ((is_hung || is_silent) && !is_client &&
            !lists_process(json_object_get(report, "trainers"), 0, process) &&
            !lists_process(json_object_get(report, "servers"), 0, process) &&
            !lists_process(departed, i + 1, process))
            end_evicted(self, (pid_t)process, is_hung ? "hung" : "silent");
    }
}

static void begin_running(supervisor *self)
{
    self->phase = RUNNING;
    for (uint32_t i = 0; i < self->count; i++)
        self->trainers[i].is_due = true;
    if (!self->plan->command)
        dprintf(STDOUT_FILENO, "%s\n", self->daemons.address);
}

static void look(supervisor *self)
{
    corf_options job = job_of(self, 1);
    json_t *report = NULL;
    self->is_stopping = false;
    if (self->daemons.coordinator && report_fetch(&job, &report) == CORF_OK) {
        const char *state = report_text(report, "state");
        size_t servers = json_array_size(json_object_get(report, "servers"));
        self->is_stopping = strcmp(state, "stopping") == 0;
        self->is_over |= self->is_stopping || strcmp(state, "failed") == 0;
        if (json_string_value(json_object_get(report, "mode")))
            self->is_rigid = json_is_false(json_object_get(report, "elastic"));
        if (self->phase == AWAITING_SERVERS && servers > 0)
            must(self, daemons_start_servers(&self->daemons, self->plan->servers));
        if (self->phase == AWAITING_SERVERS && servers >= self->plan->servers)
            begin_running(self);
        review_departures(self, report);
        if (self->has_lost_server && strcmp(state, "starting") == 0)
            must(self, fail(CORF_UNAVAILABLE, "the job cannot start without that server"));
    }
    json_decref(report);
    self->next_look =
        clock_now() + (self->phase == RUNNING ? LOOK_WHILE_RUNNING : LOOK_WHILE_STARTING);
}

/* ---- When a child ends ---- */

static void restart(supervisor *self, trainer *trainer)
{
    trainer_end(trainer, SIGTERM, self->plan->grace);
    trainer->is_due = true;
    trainer->restarts++;
    self->next_start = clock_now() + RESTART_DELAY;
}

static void on_trainer_exit(trainer *ended, int exit_status)
{
    ended->keeper = 0;
    ended->failure = exit_status == EXIT_SUCCESS && ended->evicted_as ? EXIT_FAILURE : exit_status;
}

static void judge(supervisor *self, trainer *ended)
{
    uint32_t allowed = self->plan->max_restarts;
    char what[64];
    if (ended->evicted_as)
        snprintf(what, sizeof what, "was %s, and has been ended", ended->evicted_as);
    else
        snprintf(what, sizeof what, "%s", describe_exit(ended->failure));
    if (ended->restarts >= allowed || self->is_over) {
        if (allowed > 0 && !self->is_over)
            say("%s %s; giving up after %u restart%s", ended->name, what, allowed,
                allowed == 1 ? "" : "s");
        else
            say("%s %s; ending the job", ended->name, what);
        end_run(self, ended->failure, SIGTERM);
    } else if (self->is_rigid && self->count > 1) {
        say("%s %s; restarting all trainers, as they are not elastic (%u of %u)", ended->name, what,
            ended->restarts + 1, allowed);
        for (uint32_t i = 0; i < self->count; i++)
            restart(self, &self->trainers[i]);
    } else {
        say("%s %s; restarting it (%u of %u)", ended->name, what, ended->restarts + 1, allowed);
        restart(self, ended);
    }
}

/* A daemon that exits by itself at the start has said why, in a line of its own. */
static void on_early_exit(supervisor *self, const char *daemon, int exit_status)
{
    bool has_spoken = exit_status == EXIT_FAILURE || exit_status == 2;
    if (!has_spoken)
        say("%s %s while starting", daemon, describe_exit(exit_status));
    end_run(self, has_spoken ? exit_status : EXIT_FAILURE, SIGTERM);
}

/* Says what is to happen, and counts the restart if there is to be one. */
static bool may_restart_daemon(supervisor *self, const char *daemon, int exit_status,
                               uint32_t *restarts)
{
    uint32_t allowed = MAX(self->plan->max_restarts, LEAST_DAEMON_RESTARTS);
    const char *what = describe_exit(exit_status);
    if (*restarts >= allowed) {
        say("%s %s; giving up after %u restarts", daemon, what, allowed);
        return false;
    }
    say("%s %s; restarting it (%u of %u)", daemon, what, ++*restarts, allowed);
    return true;
}

static void on_coordinator_exit(supervisor *self, int exit_status)
{
    self->daemons.coordinator = 0;
    self->has_stopped = exit_status == EXIT_SUCCESS;
    if (self->phase < RUNNING) {
        on_early_exit(self, "the coordinator", exit_status);
    } else if (self->has_stopped) {
        self->is_over = true;
    } else if (self->is_over || self->phase == ENDING) {
        say("the coordinator %s", describe_exit(exit_status));
    } else if (may_restart_daemon(self, "the coordinator", exit_status,
                                  &self->coordinator_restarts)) {
        must(self, daemons_start_coordinator(&self->daemons));
    } else {
        end_run(self, EXIT_FAILURE, SIGTERM);
    }
}

static void on_server_exit(supervisor *self, uint32_t number, int exit_status)
{
    char name[32];
    snprintf(name, sizeof name, "server-%u", number);
    self->daemons.servers[number] = 0;
    if (self->phase == AWAITING_SERVERS)
        on_early_exit(self, name, exit_status);
    if (self->phase != RUNNING || exit_status == EXIT_SUCCESS)
        return;
    if (!self->plan->outlives_servers || self->is_over) {
        say("%s %s", name, describe_exit(exit_status));
        self->has_lost_server = true;
    } else if (may_restart_daemon(self, name, exit_status, &self->server_restarts[number])) {
        must(self, daemons_start_server(&self->daemons, number));
    } else {
        self->has_lost_server = true;
    }
}

static void reap(supervisor *self)
{
    int exit_status;
    for (pid_t child; (child = family_reap(&exit_status));) {
        int server = daemons_find_server(&self->daemons, child);
        if (server >= 0)
            on_server_exit(self, (uint32_t)server, exit_status);
        else if (child == self->daemons.coordinator)
            on_coordinator_exit(self, exit_status);
        for (uint32_t i = 0; i < self->count; i++)
            if (self->trainers[i].keeper == child)
                on_trainer_exit(&self->trainers[i], exit_status);
    }
}

static trainer *find_failed(supervisor *self)
{
    for (uint32_t i = 0; i < self->count && self->phase == RUNNING; i++)
        if (self->trainers[i].failure && !self->trainers[i].is_due)
            return &self->trainers[i];
    return NULL;
}

/* A trainer may have failed because the job has, or was stopped, and then no restart can help. */
static void judge_failures(supervisor *self)
{
    trainer *first = find_failed(self);
    if (first && first->restarts < self->plan->max_restarts) {
        look(self);
        reap(self);
    }
    for (trainer *ended = first; ended && self->phase == RUNNING; ended = find_failed(self))
        judge(self, ended);
}

/* ---- The loop ---- */

static void take_signals(supervisor *self)
{
    struct signalfd_siginfo received;
    while (read(self->signals, &received, sizeof received) == sizeof received) {
        int number = (int)received.ssi_signo;
        if (number == SIGCHLD || number == SIGCONT || number == SIGTSTP)
            continue;
        if (number == SIGINT && self->interruptions > 0)
            for (uint32_t i = 0; i < self->count; i++)
                trainer_end(&self->trainers[i], 0, 0);
        self->interruptions++;
        end_run(self, 128 + number, received.ssi_int == FROM_TERMINAL ? 0 : number);
    }
}

/* Starts and kills trainers. Returns when there is next something to do, or 0 if none is left. */
static nanoseconds tend_trainers(supervisor *self, nanoseconds now)
{
    bool may_start = now >= self->next_start;
    for (uint32_t i = 0; i < self->count; i++) {
        trainer_enforce(&self->trainers[i], now);
        /* Trainers that restart together wait until the last of the old ones has gone. */
        may_start &= !(self->trainers[i].is_due && self->trainers[i].keeper);
    }
    nanoseconds next = NEVER;
    bool any_left = false;
    for (uint32_t i = 0; i < self->count; i++) {
        trainer *trainer = &self->trainers[i];
        if (trainer->is_due && may_start)
            must(self, trainer_start(trainer, self->plan, self->context, self->daemons.address));
        if (trainer->keeper)
            next = MIN(next, trainer->kill_at);
        if (trainer->is_due && now < self->next_start)
            next = MIN(next, self->next_start);
        any_left |= trainer->keeper || trainer->is_due;
    }
    return any_left ? next : 0;
}

/* Does what is due. Returns when to come back, or 0 if the run is over. */
static nanoseconds advance(supervisor *self)
{
    if (self->phase == AWAITING_COORDINATOR && *self->daemons.address) {
        self->phase = AWAITING_SERVERS;
        self->next_look = clock_now() + LOOK_WHILE_STARTING;
        /* One goes first, so that a complaint about their options is made once. */
        must(self, daemons_start_servers(&self->daemons, 1));
    }
    if (self->phase < RUNNING && clock_now() >= self->start_by)
        must(self, fail(CORF_TIMEOUT, "the %s did not start within %g s",
                        self->phase == AWAITING_SERVERS ? "servers" : "coordinator",
                        to_seconds(START_TIMEOUT)));
    judge_failures(self);
    if (self->phase != ENDING && clock_now() >= self->next_look)
        look(self);
    if (self->phase < RUNNING)
        return MIN(self->start_by, self->next_look);
    if (self->phase == RUNNING && !self->plan->command)
        return self->next_look = NEVER;
    nanoseconds next = tend_trainers(self, clock_now());
    return self->phase == RUNNING ? MIN(next, self->next_look) : next;
}

static void await_event(supervisor *self, nanoseconds deadline)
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
        end_run(self, EXIT_SUCCESS, 0);
    take_signals(self);
    reap(self);
}

/* The job may have a last checkpoint to write, so this waits for as long as the coordinator says
 * that it is at work, unless the user insists. A run whose checkpoint fails has failed. */
static void stop_job(supervisor *self)
{
    end_run(self, EXIT_SUCCESS, SIGTERM);
    if (!*self->daemons.address)
        return;
    corf_options job = job_of(self, to_seconds(STOP_IN_TURNS_OF));
    uint32_t interruptions = 0;
    nanoseconds heard_at = clock_now();
    for (int turn = 0; self->daemons.coordinator; turn++) {
        corf_status status = corf_job_stop(&job);
        if (status == CORF_OK)
            return;
        if (status != CORF_TIMEOUT && status != CORF_UNAVAILABLE) {
            say("%s", corf_last_error());
            self->exit_status = self->exit_status ? self->exit_status : EXIT_FAILURE;
            return;
        }
        look(self);
        if (self->is_stopping)
            heard_at = clock_now();
        take_signals(self);
        reap(self);
        /* A signal from before this offer is no answer to it, but a repeat of the one that ended
         * the run. */
        if (turn == 0)
            interruptions = self->interruptions;
        if (turn == 0 && self->is_stopping && self->plan->outlives_servers)
            say("waiting for the job to stop; Ctrl-C gives up its last checkpoint");
        bool is_abandoned =
            self->interruptions > interruptions || getppid() != self->context->front;
        if (is_abandoned || clock_now() - heard_at > STOP_SILENCE) {
            say("the job did not stop in time; killing it");
            break;
        }
    }
    if (self->exit_status == EXIT_SUCCESS && !self->has_stopped)
        self->exit_status = EXIT_FAILURE;
}

static corf_status set_up(supervisor *self)
{
    const run_plan *plan = self->plan;
    for (uint32_t i = 0; i < self->count; i++) {
        trainer *trainer = &self->trainers[i];
        trainer->rank = i;
        snprintf(trainer->name, sizeof trainer->name, plan->once ? "the command" : "trainer-%u", i);
    }
    self->signals = signalfd(-1, &self->context->signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (self->signals < 0)
        return fail(CORF_LIMIT, "cannot watch for signals: %s", strerror(errno));
    if (plan->data_dir)
        mkdir(plan->data_dir, 0777);
    if (mkdir(self->context->folder, 0700) != 0)
        return fail(CORF_IO, "cannot make the folder %s: %s; choose another place with %s",
                    self->context->folder, strerror(errno),
                    plan->data_dir ? "--data-dir" : "$TMPDIR");
    return daemons_start_coordinator(&self->daemons);
}

int supervise(const run_plan *plan, const run_context *context)
{
    static supervisor self;
    self.plan = plan;
    self.context = context;
    self.daemons = (daemons){.plan = plan, .folder = context->folder, .announcements = -1};
    self.start_by = clock_now() + START_TIMEOUT;
    self.next_look = NEVER;
    if (plan->command)
        self.count = plan->once ? 1 : plan->trainers;

    prctl(PR_SET_NAME, "run-supervisor"); /* so that it survives a kill of everything named corf */
    family_found();
    must(&self, set_up(&self));
    for (nanoseconds next; getppid() == context->front && (next = advance(&self));)
        await_event(&self, next);

    stop_job(&self);
    clear_up(context);
    return self.exit_status;
}
