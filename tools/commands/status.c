/* corf status */
#include "common/base.h"
#include "tools/commands.h"
#include "tools/report.h"

#include <stdlib.h>

typedef struct settings {
    corf_options job;
    bool json, verify;
    double verify_timeout;
} settings;

static const option options[] = {
    JOB_OPTIONS(settings, job, "3"),
    {"json", OPTION_FLAG, offsetof(settings, json), .help = "Print everything, as JSON."},
    {"verify", OPTION_FLAG, offsetof(settings, verify),
     .help = "Compare the copies of every partition by checksum, and fail if any differ. Training "
             "goes on."},
    {"verify-timeout", OPTION_SECONDS, offsetof(settings, verify_timeout), "SECONDS", "10m",
     .least = 0.001, .help = "How long that may take. It reads every row."},
};

static const program status = {
    .name = "corf status",
    .usage = "[OPTION]...",
    .about = "Shows what a job is doing or waiting for: its step, its members and their health, "
             "each server's share, partitions that are short of copies, the last checkpoint, "
             "its tables with their rows and memory, who has left and why, and recent events.",
    .options = options,
    .count = COUNT_OF(options),
};

/* The plain status comes first, so that a coordinator which is not there is soon reported. */
static corf_status fetch(const settings *settings, json_t **report)
{
    TRY(report_fetch(&settings->job, report));
    if (!settings->verify)
        return CORF_OK;
    json_decref(*report);
    corf_options patient = settings->job;
    patient.timeout = settings->verify_timeout;
    return report_fetch_verified(&patient, report);
}

static corf_status judge_copies(const json_t *report)
{
    const json_t *verified = json_object_get(report, "verified");
    if (!json_is_object(verified))
        return fail(CORF_UNAVAILABLE, "there are no copies to compare, as the job's state is '%s'",
                    report_text(report, "state"));
    size_t unequal = json_array_size(json_object_get(verified, "unequal_partitions"));
    if (unequal > 0)
        return fail(CORF_CORRUPT, "the copies of %zu partition%s differ", unequal,
                    unequal == 1 ? "" : "s");
    return CORF_OK;
}

int status_command(int argc, char **argv)
{
    settings settings = {.job = CORF_OPTIONS_INIT};
    int exit_status;
    if (!options_parse(&status, argc, argv, &settings, NULL, &exit_status))
        return exit_status;
    if (!job_is_named(&status, &settings.job))
        return EXIT_USAGE;
    json_t *report;
    if (fetch(&settings, &report) != CORF_OK)
        return command_failed(&status, error_text());
    if (settings.json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        putchar('\n');
    } else {
        report_print(report, stdout);
    }
    corf_status verdict = settings.verify ? judge_copies(report) : CORF_OK;
    json_decref(report);
    return verdict == CORF_OK ? EXIT_SUCCESS : command_failed(&status, error_text());
}
