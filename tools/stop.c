/* corf stop */
#include "common/base.h"
#include "tools/commands.h"

#include <stdlib.h>

typedef struct settings {
    corf_options job;
} settings;

static const option options[] = {JOB_OPTIONS(settings, job, "30")};

static const program stop = {
    .name = "corf stop",
    .usage = "[OPTION]...",
    .about = "Ends a job, and returns when its servers have gone. If it has a --checkpoint-dir, it "
             "first writes a checkpoint, and stays up if that fails. "
             "The next call of each trainer fails and says that the job was stopped.",
    .options = options,
    .count = COUNT_OF(options),
};

int stop_command(int argc, char **argv)
{
    settings settings = {CORF_OPTIONS_INIT};
    int exit_status;
    if (!options_parse(&stop, argc, argv, &settings, NULL, &exit_status))
        return exit_status;
    if (!job_is_named(&stop, &settings.job))
        return EXIT_USAGE;
    if (corf_job_stop(&settings.job) != CORF_OK)
        return command_failed(&stop, corf_last_error());
    return EXIT_SUCCESS;
}
