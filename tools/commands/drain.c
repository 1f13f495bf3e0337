/* corf drain */
#include "common/base.h"
#include "tools/commands.h"

#include <stdlib.h>

typedef struct settings {
    corf_options job;
} settings;

static const option options[] = {JOB_OPTIONS(settings, job, "1h")};

static const program drain = {
    .name = "corf drain",
    .usage = "[OPTION]... SERVER",
    .about = "Moves a server's partitions to the other servers, and returns when it has exited. "
             "Training goes on. So does the move, if this command is interrupted or times out. "
             "SERVER is a name that 'corf status' lists.",
    .options = options,
    .count = COUNT_OF(options),
};

int drain_command(int argc, char **argv)
{
    settings settings = {CORF_OPTIONS_INIT};
    int names, exit_status;
    if (!options_parse(&drain, argc, argv, &settings, &names, &exit_status))
        return exit_status;
    if (names != 1)
        return options_complain(&drain, "name one server, as 'corf status' lists them");
    if (!job_is_named(&drain, &settings.job))
        return EXIT_USAGE;
    /* The wait for a move is long. That for a coordinator at a mistyped address should not be. */
    corf_options glance = settings.job;
    glance.timeout = 3;
    char *report = NULL;
    corf_status status = corf_job_status(&glance, &report);
    corf_release(report);
    if (status == CORF_OK)
        status = corf_job_drain(&settings.job, argv[1]);
    return status == CORF_OK ? EXIT_SUCCESS : command_failed(&drain, corf_last_error());
}
