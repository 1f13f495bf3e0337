/* corf status */
#include "common/base.h"
#include "tools/commands.h"
#include "tools/report.h"

#include <stdlib.h>

typedef struct settings {
    corf_options job;
    bool json;
} settings;

static const option options[] = {
    JOB_OPTIONS(settings, job, "3"),
    {"json", OPTION_FLAG, offsetof(settings, json), .help = "Print everything, as JSON."},
};

static const program status = {
    .name = "corf status",
    .usage = "[OPTION]...",
    .about = "Shows what a job is doing or waiting for: its step, its members and their health, "
             "its tables with their rows and memory, who has left and why, and recent events.",
    .options = options,
    .count = COUNT_OF(options),
};

int status_command(int argc, char **argv)
{
    settings settings = {.job = CORF_OPTIONS_INIT};
    int exit_status;
    if (!options_parse(&status, argc, argv, &settings, NULL, &exit_status))
        return exit_status;
    if (!job_is_named(&status, &settings.job))
        return EXIT_USAGE;
    json_t *report;
    if (report_fetch(&settings.job, &report) != CORF_OK)
        return command_failed(&status, error_text());
    if (settings.json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
        putchar('\n');
    } else {
        report_print(report, stdout);
    }
    json_decref(report);
    return EXIT_SUCCESS;
}
