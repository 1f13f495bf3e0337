/* `corf stop` ends a job. It waits without limit for the last checkpoint, so it polls the
 * coordinator meanwhile to see that it is still alive. */
#include "common/base/clock.h"
#include "common/program/printable.h"
#include "tools/cli/command.h"
#include "tools/cli/report.h"
#include "tools/io/base/libcorf.h"

#include <math.h>

#define POLL_EVERY (2 * SECOND)
#define EXPLAIN_EVERY (30 * SECOND)

/* Once the job is stopping, a busy coordinator gets at least this many seconds to answer. */
enum { LEAST_TIMEOUT = 10 };

typedef struct stop_settings {
    corf_options job;
    bool discard;
} stop_settings;

static const option options[] = {
    {"discard", OPTION_FLAG, offsetof(stop_settings, discard),
     .help = "End the job without keeping its tables. Checkpoints that it has already stay."},
    JOB_OPTIONS(stop_settings, job, "3"),
};

static const program stop = {
    .name = "corf stop",
    .usage = "[OPTION]...",
    .about =
        "Ends a job, and returns when its servers have gone. If it has a --checkpoint-dir, it "
        "first writes a checkpoint, however long that takes, and stays up if that fails. "
        "If it has tables that nothing has saved, and nowhere to keep them, it is left running. "
        "The next call of each trainer fails and says that the job was stopped.",
    .options = options,
    .count = COUNT_OF(options),
};

typedef struct stop_watch {
    corf_options job;
    nanoseconds poll_at, explain_at;
    bool is_silent;
} stop_watch;

/* The library calls this during the wait. It reports a silence one call late, because a coordinator
 * that has finished is silent too, and its answer must get its turn. */
static bool coordinator_is_lost(void *context)
{
    stop_watch *self = context;
    if (self->is_silent || clock_now() < self->poll_at)
        return self->is_silent;
    json_t *report = NULL;
    self->is_silent = report_fetch(&self->job, &report) != CORF_OK;
    const char *awaited = report_text(report, "waiting_for");
    if (*awaited && clock_now() >= self->explain_at) {
        char text[ERROR_TEXT_SIZE];
        snprintf(text, sizeof text, "waiting for %s", awaited);
        print_error_line(stop.name, text);
        self->explain_at = clock_now() + EXPLAIN_EVERY;
    }
    json_decref(report);
    self->poll_at = clock_now() + POLL_EVERY;
    return false;
}

static corf_status stop_job(const corf_options *job, bool discard)
{
    json_t *report;
    /* This has a short time-out, so that a coordinator which is not there is soon reported. */
    TRY(report_fetch(job, &report));
    json_decref(report);

    stop_watch watch = {.job = *job, .poll_at = clock_now() + POLL_EVERY};
    watch.job.timeout = MAX(job->timeout, LEAST_TIMEOUT);
    corf_options patient = *job;
    patient.timeout = INFINITY;
    patient.interrupted = coordinator_is_lost;
    patient.context = &watch;
    corf_status status = corf_job_end(&patient, discard ? CORF_END_DISCARD : CORF_END_PLAIN);
    if (status == CORF_INTERRUPTED)
        return fail_within(CORF_UNAVAILABLE, "the job may not have stopped");
    return from_libcorf(status);
}

static int stop_main(int argc, char **argv)
{
    stop_settings settings = {.job = CORF_OPTIONS_INIT};
    command_parse(&stop, argc, argv, &settings, NULL);
    command_require_job(&stop, &settings.job);
    return command_exit(&stop, stop_job(&settings.job, settings.discard));
}

const command stop_command = {"stop", stop_main, "End a job"};
