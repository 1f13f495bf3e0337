/* The trainer of the process tests: it trains counting.h's model, and has a fault on request. */
#include "common/base/base.h"
#include "common/base/clock.h"
#include "common/program/options.h"
#include "tests/support/counting.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct settings {
    corf_options job;
    const char *mode, *fault, *point;
    uint32_t rank, steps, batches, at, victim, lives, restarts, crowd;
    double pause, section_timeout;
    bool launched, rigid, report;
} settings;

#define FIELD(name) offsetof(settings, name)

static const option options[] = {
    {"coordinator", OPTION_TEXT, FIELD(job.coordinator), "HOST:PORT", .help = "As in corf.h."},
    {"mode", OPTION_TEXT, FIELD(mode), "MODE", "sync", .help = "Likewise."},
    {"timeout", OPTION_SECONDS, FIELD(job.timeout), "SECONDS", "60", .help = "Likewise."},
    {"first-progress-timeout", OPTION_SECONDS, FIELD(job.first_progress_timeout), "SECONDS",
     .help = "Likewise."},
    {"progress-timeout", OPTION_SECONDS, FIELD(job.progress_timeout), "SECONDS",
     .help = "Likewise."},
    {"rank", OPTION_COUNT, FIELD(rank), "N", "0", .variable = "CORF_RANK", .help = "Likewise."},
    {"launched", OPTION_FLAG, FIELD(launched), .help = "Leave the rank to the launcher."},
    {"rigid", OPTION_FLAG, FIELD(rigid), .help = "Be not elastic."},
    {"max-attempts", OPTION_COUNT, FIELD(job.max_attempts), "N", .help = "Likewise."},
    {"steps", OPTION_COUNT, FIELD(steps), "N", "4000000000", .help = "SIGUSR1 also ends them."},
    {"batches", OPTION_COUNT, FIELD(batches), "N", .help = "Run a batch loop, 4 to a SYNC step."},
    {"pause", OPTION_SECONDS, FIELD(pause), "SECONDS", .help = "Sleep in each step."},
    {"section-timeout", OPTION_SECONDS, FIELD(section_timeout), "SECONDS",
     .help = "Push inside a section named \"pushing\"; 0 gives it the calibrated time-out."},
    {"report", OPTION_FLAG, FIELD(report), .help = "After a barrier, print the total."},
    {"crowd", OPTION_COUNT, FIELD(crowd), "N", .help = "First join N more times."},
    {"fault", OPTION_TEXT, FIELD(fault), "KIND",
     .help = "kill, freeze, spin, exit, fork, haunt, or dawdle until SIGUSR2."},
    {"at", OPTION_COUNT, FIELD(at), "N", .help = "The step of the fault, from 0."},
    {"point", OPTION_TEXT, FIELD(point), "POINT", "pushing",
     .help = "Where in that step: begun, pushing, pushed or flushed."},
    {"victim", OPTION_COUNT, FIELD(victim), "RANK", .help = "Only this rank has the fault."},
    {"lives", OPTION_COUNT, FIELD(lives), "N", "1", .help = "No fault after N restarts."},
    {"restarts", OPTION_COUNT, FIELD(restarts), "N", .variable = "CORF_RESTARTS",
     .help = "So far."},
};

static const program trainer = {
    "trainer", NULL, "[OPTION]...", "A trainer for tests.", options, COUNT_OF(options),
};

static settings chosen = {.job = CORF_OPTIONS_INIT, .victim = UINT32_MAX, .section_timeout = -1};
static counting model;
static uint32_t steps_begun;
static atomic_bool is_told_to_finish, is_told_to_go_on;

/* ---- Faults ---- */

static void die(void)
{
    raise(SIGKILL);
}

static void freeze(void)
{
    raise(SIGSTOP);
}

static void spin(void)
{
    for (;;)
        poll(NULL, 0, 100);
}

/* Its communicator lives on meanwhile. */
static void dawdle(void)
{
    while (!is_told_to_go_on)
        poll(NULL, 0, 10);
}

static void exit_badly(void)
{
    _exit(42);
}

/* As a data loader's worker might: uses the parent's handles, and exits with all due ceremony. */
static void fork_worker(void)
{
    pid_t child = fork();
    if (child == 0) {
        count_range range;
        printf("child: %s", corf_status_name(counting_push_shared(&model)));
        printf(" %s", corf_status_name(counting_read(&model, ALL_STEPS, &range)));
        printf(" %s", corf_status_name(corf_step(model.comm)));
        printf(" %s: ", corf_status_name(corf_stop(model.comm)));
        puts(corf_last_error());
        corf_free(model.comm);
        exit(EXIT_SUCCESS);
    }
    int status = -1;
    waitpid(child, &status, 0);
    printf("child's status %d\n", status);
}

/* Dies, and leaves a forked child. */
static void haunt(void)
{
    if (fork() == 0)
        spin();
    die();
}

static void reach(const char *point)
{
    static const struct {
        const char *name;
        void (*happen)(void);
    } faults[] = {
        {"kill", die},         {"freeze", freeze}, {"spin", spin},     {"exit", exit_badly},
        {"fork", fork_worker}, {"haunt", haunt},   {"dawdle", dawdle},
    };
    if (!chosen.fault || steps_begun != chosen.at || strcmp(point, chosen.point) != 0)
        return;
    if (strcmp(point, "flushed") == 0)
        corf_flush(model.comm);
    printf("fault in process %d\n", (int)getpid());
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (strcmp(chosen.fault, faults[i].name) == 0)
            faults[i].happen();
}

/* ---- Training ---- */

static corf_status train(uint64_t counter, uint64_t batch)
{
    reach("begun");
    TRY(counting_train_weights(&model, batch));
    if (chosen.section_timeout >= 0)
        TRY(corf_section_begin(model.comm, "pushing", chosen.section_timeout));
    TRY(counting_push_own(&model, counter));
    reach("pushing");
    TRY(counting_push_shared(&model));
    if (chosen.section_timeout >= 0)
        TRY(corf_section_end(model.comm, "pushing"));
    reach("pushed");
    reach("flushed");
    poll(NULL, 0, (int)(chosen.pause * 1000));
    steps_begun++;
    return CORF_OK;
}

static corf_status train_steps(void)
{
    while (steps_begun < chosen.steps && !is_told_to_finish) {
        TRY(train(STEPS_OF(chosen.rank), steps_begun));
        TRY(corf_step(model.comm));
    }
    return CORF_OK;
}

static corf_status train_batches(void)
{
    corf_batches *loop;
    TRY(corf_batches_open(model.comm, chosen.batches, CORF_NEXT_EPOCH, &loop));
    uint64_t batch;
    corf_status status;
    while ((status = corf_batches_next(loop, &batch)) == CORF_OK) {
        TRY(train(TIMES_TRAINED(batch), batch));
        if (is_told_to_finish)
            TRY(corf_batches_stop(loop));
    }
    return status == CORF_DONE ? corf_batches_close(loop) : status;
}

static corf_status report(void)
{
    count_range total;
    uint64_t digest;
    if (!chosen.batches)
        TRY(corf_barrier(model.comm));
    TRY(counting_read(&model, ALL_STEPS, &total));
    TRY(counting_digest(&model, &digest));
    printf("total %ld to %ld, digest %" PRIu64 "\n", total.least, total.most, digest >> 1);
    return CORF_OK;
}

/* They are never freed: a crowd is there to be killed. */
static corf_status gather_crowd(void)
{
    corf_options job = chosen.job;
    job.rank = -1;
    for (uint32_t i = 0; i < chosen.crowd; i++) {
        corf_comm *comm;
        counting member;
        TRY(corf_start(&job, &comm));
        TRY(counting_open(comm, &member));
        TRY(counting_push_shared(&member));
        TRY(corf_flush(comm));
    }
    return CORF_OK;
}

static corf_status live(void)
{
    TRY(corf_parse_mode(chosen.mode, &chosen.job.mode));
    TRY(gather_crowd());
    TRY(corf_start(&chosen.job, &model.comm));
    TRY(counting_open(model.comm, &model));
    printf("joined %s\n", corf_coordinator(model.comm));
    TRY(chosen.batches ? train_batches() : train_steps());
    if (chosen.report)
        TRY(report());
    TRY(corf_stop(model.comm));
    printf("finished %u steps\n", steps_begun);
    return CORF_OK;
}

static void take_signal(int signal_number)
{
    *(signal_number == SIGUSR1 ? &is_told_to_finish : &is_told_to_go_on) = true;
}

int main(int argc, char **argv)
{
    int exit_status;
    chosen.job.max_attempts = TRAINER_MAX_ATTEMPTS;
    if (!options_parse(&trainer, argc, argv, &chosen, NULL, &exit_status))
        return exit_status;
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = take_signal}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = take_signal}, NULL);
    chosen.job.rank = chosen.launched ? -1 : (int32_t)chosen.rank;
    chosen.job.elastic = !chosen.rigid;
    chosen.job.batches_per_step = TRAINER_BATCHES_PER_STEP;
    chosen.job.geo_steps = TRAINER_GEO_STEPS;
    if (chosen.restarts >= chosen.lives ||
        (chosen.victim != UINT32_MAX && chosen.victim != chosen.rank))
        chosen.fault = NULL;

    corf_status status = live();
    if (status != CORF_OK)
        printf("failed after %u steps, %s: %s\n", steps_begun, corf_status_name(status),
               corf_last_error());
    corf_free(model.comm);
    return status == CORF_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
