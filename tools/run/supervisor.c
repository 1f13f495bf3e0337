/* Starts the cluster, then the trainers, and decides what to do when one of them ends. */
#include "common/base.h"
#include "common/checkpoint_files.h"
#include "tools/report.h"
#include "tools/run/daemons.h"
#include "tools/run/family.h"
#include "tools/run/keeping.h"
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

/* How long trainers wait for the start until it is given up, if it cannot come, or is explained. */
#define HOPELESS_WAIT SECOND
#define NOTABLE_WAIT (5 * SECOND)

#define STOP_IN_TURNS_OF (2 * SECOND)
#define STOP_SILENCE (10 * SECOND)

/* A server without a coordinator has begun to save this long after SIGTERM. */
#define RESCUE_DELAY (4 * SECOND)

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
    bool is_stopping;  /* as the coordinator said at the last look */
    bool was_stopping; /* or at any look */
    bool has_run;      /* the cluster came up */
    bool is_rigid;     /* the job is not elastic */
    bool has_stopped;  /* the coordinator has exited well */
    bool is_over;      /* it has failed or was stopped, so that no restart can help */
    bool has_explained_wait;
    bool knows_start; /* whether the job has resumed from a checkpoint, and has said so if it has */
    bool is_abandoned;         /* the user has given up its last checkpoint */
    nanoseconds waiting_since; /* of trainers, for the job's start; or NEVER */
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

static bool trainers_await_start(const json_t *report)
{
    const json_t *trainers = json_object_get(report, "trainers");
    return strcmp(report_text(report, "state"), "starting") == 0 &&
           strcmp(report_text(json_array_get(trainers, 0), "activity"), "waiting to start") == 0;
}

static const trainer *find_finished(const supervisor *self)
{
    for (const trainer *one = self->trainers; one < self->trainers + self->count; one++)
        if (!one->keeper && !one->is_due && !one->failure)
            return one;
    return NULL;
}

static void review_start(supervisor *self, const json_t *report)
{
    if (self->phase != RUNNING || !trainers_await_start(report)) {
        self->waiting_since = NEVER;
        self->has_explained_wait = false;
        return;
    }
    nanoseconds now = clock_now();
    self->waiting_since = MIN(self->waiting_since, now);
    nanoseconds waited = now - self->waiting_since;
    const char *awaited = report_text(report, "waiting_for");
    bool lacks_trainers =
        json_array_size(json_object_get(report, "trainers")) < self->plan->trainers;
    const trainer *finished = find_finished(self);
    if (lacks_trainers && finished && waited >= HOPELESS_WAIT) {
        must(self, fail(CORF_UNAVAILABLE, "the job cannot start, as %s has exited; it waits for %s",
                        finished->name, awaited));
    } else if (waited >= NOTABLE_WAIT && *awaited && !self->has_explained_wait) {
        say("the job's start waits for %s%s", awaited,
            lacks_trainers && self->plan->once ? "; with --once, the command must start them all"
                                               : "");
        self->has_explained_wait = true;
    }
}

static void review_resumption(supervisor *self, const json_t *report)
{
    const json_t *checkpoints = json_object_get(report, "checkpoints");
    if (self->knows_start || json_is_null(json_object_get(checkpoints, "age_seconds")))
        return;
    self->knows_start = true;
    const char *resumed = report_text(checkpoints, "resumed");
    if (*resumed && !*report_text(checkpoints, "inexact")) /* or the coordinator has warned of it */
        say("%s", resumed);
}

static void begin_running(supervisor *self)
{
    self->has_run = true;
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
        self->was_stopping |= self->is_stopping;
        self->is_over |= self->is_stopping || strcmp(state, "failed") == 0;
        if (json_string_value(json_object_get(report, "mode")))
            self->is_rigid = json_is_false(json_object_get(report, "elastic"));
        if (self->phase == AWAITING_SERVERS && servers > 0)
            must(self, daemons_start_servers(&self->daemons, self->plan->servers));
        if (self->phase == AWAITING_SERVERS && servers >= self->plan->servers)
            begin_running(self);
        review_departures(self, report);
        review_start(self, report);
        review_resumption(self, report);
        if (self->has_lost_server && strcmp(state, "starting") == 0)
            must(self, fail(CORF_UNAVAILABLE, "the job cannot start without that server"));
    }
    json_decref(report);
    bool is_starting =
        self->phase != RUNNING || (!self->knows_start && clock_now() < self->start_by);
    self->next_look = clock_now() + (is_starting ? LOOK_WHILE_STARTING : LOOK_WHILE_RUNNING);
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
    if ((self->was_stopping || self->has_stopped) && !ended->evicted_as) {
        /* A job that ends by itself has dismissed nobody, so this failure may be news. */
        if (self->plan->exits_when_done)
            say("%s %s, and the job has ended", ended->name, what);
        else
            say("the job was stopped on request; ending its trainers");
        end_run(self, ended->failure, SIGTERM);
    } else if (ended->restarts >= allowed || self->is_over) {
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
    if (first) {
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
        end_run(self, 128 + number, received.ssi_int == SENT_TO_GROUP ? 0 : number);
        if (self->interruptions++ == 0) /* a trainer that it made fail may have been quicker */
            self->exit_status = 128 + number;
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
 * that it is at work, unless the user insists. Returns whether the job has stopped. */
static bool stop_job(supervisor *self)
{
    corf_options job = job_of(self, to_seconds(STOP_IN_TURNS_OF));
    bool saves = keeping_folder(self->plan);
    corf_ending ending = !saves                              ? CORF_END_DISCARD
                         : !self->plan->command              ? CORF_END_PLAIN
                         : self->exit_status == EXIT_SUCCESS ? CORF_END_FINISHED
                                                             : CORF_END_INTERRUPTED;
    uint32_t interruptions = 0;
    nanoseconds heard_at = clock_now();
    for (int turn = 0; self->daemons.coordinator; turn++) {
        corf_status status = corf_job_end(&job, ending);
        if (status == CORF_OK)
            return true;
        if (status != CORF_TIMEOUT && status != CORF_UNAVAILABLE) {
            say("%s", corf_last_error());
            return false;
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
        if (turn == 0 && self->is_stopping && saves)
            say("waiting for the job to stop; Ctrl-C gives up its last checkpoint");
        self->is_abandoned =
            self->interruptions > interruptions || (!saves && getppid() != self->context->front);
        if (self->is_abandoned || clock_now() - heard_at > STOP_SILENCE) {
            say("the job did not stop in time; killing it");
            break;
        }
    }
    return self->has_stopped;
}

/* A job that has lost its tables stops too. Only the coordinator's exit status tells of that. */
static bool coordinator_ends_well(supervisor *self)
{
    nanoseconds deadline = clock_now() + STOP_SILENCE;
    for (reap(self); self->daemons.coordinator && clock_now() < deadline; reap(self))
        poll(NULL, 0, 1);
    return self->has_stopped;
}

static bool has_servers(const supervisor *self)
{
    for (uint32_t i = 0; i < self->daemons.servers_started; i++)
        if (self->daemons.servers[i])
            return true;
    return false;
}

/* The coordinator has not saved the job, so its servers are left to, unless the user insists. */
static void await_rescue(supervisor *self)
{
    reap(self);
    if (self->daemons.coordinator)
        kill(self->daemons.coordinator, SIGKILL);
    self->daemons.coordinator = 0; /* its end is no news */
    for (uint32_t i = 0; i < self->daemons.servers_started; i++)
        if (self->daemons.servers[i])
            kill(self->daemons.servers[i], SIGTERM);
    uint32_t interruptions = self->interruptions;
    nanoseconds begun_by = clock_now() + RESCUE_DELAY;
    while (has_servers(self) && self->interruptions == interruptions &&
           (clock_now() < begun_by || keeping_awaits_rescue(self->plan))) {
        poll(NULL, 0, 10);
        take_signals(self);
        reap(self);
    }
}

/* A run whose last checkpoint fails has failed, also if it was interrupted. */
static void finish(supervisor *self)
{
    end_run(self, EXIT_SUCCESS, SIGTERM);
    bool saves = self->has_run && keeping_folder(self->plan);
    bool is_clean =
        !*self->daemons.address || (stop_job(self) && (!saves || coordinator_ends_well(self)));
    if (!is_clean && (self->exit_status == EXIT_SUCCESS || (saves && self->interruptions > 0)))
        self->exit_status = EXIT_FAILURE;
    if (!is_clean && saves && !self->is_abandoned)
        await_rescue(self);
    clear_up(self->context); /* after which no checkpoint can appear */
    if (saves && !is_clean)
        (void)keeping_awaits_rescue(self->plan);
    if (saves)
        keeping_tell(self->plan, is_clean, self->exit_status != EXIT_SUCCESS);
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
    if (plan->data_dir && *plan->data_dir)
        TRY(files_make_folder(plan->data_dir));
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
    self.next_look = self.waiting_since = NEVER;
    if (plan->command)
        self.count = plan->once ? 1 : plan->trainers;

    prctl(PR_SET_NAME, "run-supervisor"); /* so that it survives a kill of everything named corf */
    family_found();
    must(&self, set_up(&self));
    for (nanoseconds next; getppid() == context->front && (next = advance(&self));)
        await_event(&self, next);

    finish(&self);
    return self.exit_status;
}
