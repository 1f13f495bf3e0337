/* `corf status` shows a job's report, and with --verify has its replicas compared. */
#include "tools/cli/command.h"
#include "tools/cli/report.h"
#include "tools/cli/report_printer.h"

typedef struct status_settings {
    corf_options job;
    bool json, verify;
    double verify_timeout;
} status_settings;

static const option options[] = {
    JOB_OPTIONS(status_settings, job, "3"),
    {"json", OPTION_FLAG, offsetof(status_settings, json), .help = "Print everything, as JSON."},
    {"verify", OPTION_FLAG, offsetof(status_settings, verify),
     .help = "Compare the copies of every partition by checksum, and fail if any differ. Training "
             "goes on."},
    {"verify-timeout", OPTION_SECONDS, offsetof(status_settings, verify_timeout), "SECONDS", "10m",
     .least = 0.001, .help = "How long that may take. It reads every row."},
};

static const program status_program = {
    .name = "corf status",
    .usage = "[OPTION]...",
    .about = "Shows what a job is doing or waiting for: its step, its members and their health, "
             "each server's share, partitions that are short of copies, the last checkpoint, "
             "its tables with their rows and memory, who has left and why, and recent events.",
    .options = options,
    .count = COUNT_OF(options),
};

/* The plain status comes first, so that a coordinator which is not there is soon reported. */
static corf_status fetch(const status_settings *settings, json_t **report)
{
    TRY(report_fetch(&settings->job, report));
    if (!settings->verify)
        return CORF_OK;
    json_decref(*report);
    corf_options patient = settings->job;
    patient.timeout = settings->verify_timeout;
    return report_fetch_verified(&patient, report);
}

static corf_status check_replicas(const json_t *report)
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

static int status_main(int argc, char **argv)
{
    status_settings settings = {.job = CORF_OPTIONS_INIT};
    command_parse(&status_program, argc, argv, &settings, NULL);
    command_require_job(&status_program, &settings.job);
    json_t *report;
    corf_status status = fetch(&settings, &report);
    if (status != CORF_OK)
        return command_exit(&status_program, status);
    if (settings.json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        putchar('\n');
    } else {
        report_print(report, stdout);
    }
    status = settings.verify ? check_replicas(report) : CORF_OK;
    json_decref(report);
    return command_exit(&status_program, status);
}

const command status_command = {"status", status_main,
                                "Show a job's members, tables and recent events"};
