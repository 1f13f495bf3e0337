/* corf stop */
#include "common/base.h"
#include "common/clock.h"
#include "common/printable.h"
#include "tools/commands.h"
#include "tools/report.h"

#include <math.h>
#include <stdlib.h>

#define LOOK_EVERY (2 * SECOND)
#define SPEAK_EVERY (30 * SECOND)

/* Once the job is stopping, a busy coordinator gets at least this many seconds to answer. */
enum { LEAST_PATIENCE = 10 };

typedef struct settings {
    corf_options job;
    bool discard;
} settings;

static const option options[] = {
    {"discard", OPTION_FLAG, offsetof(settings, discard),
     .help = "End the job without keeping its tables. Checkpoints that it has already stay."},
    JOB_OPTIONS(settings, job, "3"),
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

typedef struct vigil {
    corf_options job;
    nanoseconds look_at, speak_at;
    bool is_silent;
} vigil;

/* Polled during the wait. It reports a silence one call late: a coordinator that has finished is
 * silent too, and its answer must get its turn. */
static bool coordinator_is_lost(void *context)
{
    vigil *self = context;
    if (self->is_silent || clock_now() < self->look_at)
        return self->is_silent;
    json_t *report = NULL;
    self->is_silent = report_fetch(&self->job, &report) != CORF_OK;
    const char *awaited = report_text(report, "waiting_for");
    if (*awaited && clock_now() >= self->speak_at) {
        char text[ERROR_TEXT_SIZE];
        snprintf(text, sizeof text, "waiting for %s", awaited);
        print_error_line(stop.name, text);
        self->speak_at = clock_now() + SPEAK_EVERY;
    }
    json_decref(report);
    self->look_at = clock_now() + LOOK_EVERY;
    return false;
}

static corf_status stop_job(const corf_options *job, bool discard)
{
    json_t *report;
    TRY(report_fetch(job, &report)); /* so that a coordinator which is not there is soon reported */
    json_decref(report);

    vigil vigil = {.job = *job, .look_at = clock_now() + LOOK_EVERY};
    vigil.job.timeout = MAX(job->timeout, LEAST_PATIENCE);
    corf_options patient = *job;
    patient.timeout = INFINITY;
    patient.interrupted = coordinator_is_lost;
    patient.context = &vigil;
    corf_status status = corf_job_end(&patient, discard ? CORF_END_DISCARD : CORF_END_PLAIN);
    if (status == CORF_INTERRUPTED)
        return fail_within(CORF_UNAVAILABLE, "the job may not have stopped");
    return status == CORF_OK ? CORF_OK : fail(status, "%s", corf_last_error());
}

int stop_command(int argc, char **argv)
{
    settings settings = {.job = CORF_OPTIONS_INIT};
    int exit_status;
    if (!options_parse(&stop, argc, argv, &settings, NULL, &exit_status))
        return exit_status;
    if (!job_is_named(&stop, &settings.job))
        return EXIT_USAGE;
    if (stop_job(&settings.job, settings.discard) != CORF_OK)
        return command_failed(&stop, error_text());
    return EXIT_SUCCESS;
}
