/* `corf drain` moves a server's partitions away. */
#include "tools/cli/command.h"
#include "tools/io/base/libcorf.h"

typedef struct drain_settings {
    corf_options job;
} drain_settings;

static const option options[] = {JOB_OPTIONS(drain_settings, job, "1h")};

static const program drain = {
    .name = "corf drain",
    .usage = "[OPTION]... SERVER",
    .about = "Moves a server's partitions to the other servers, and returns when it has exited. "
             "Training goes on. So does the move, if this command is interrupted or times out. "
             "SERVER is a name that 'corf status' lists.",
    .options = options,
    .count = COUNT_OF(options),
};

static int drain_main(int argc, char **argv)
{
    drain_settings settings = {CORF_OPTIONS_INIT};
    int names;
    command_parse(&drain, argc, argv, &settings, &names);
    if (names != 1)
        return options_complain(&drain, "name one server, as 'corf status' lists them");
    command_require_job(&drain, &settings.job);
    /* A move may take long, but a mistyped address should be reported soon. */
    corf_options probe = settings.job;
    probe.timeout = 3;
    char *report = NULL;
    corf_status status = corf_job_status(&probe, &report);
    corf_release(report);
    if (status == CORF_OK)
        status = corf_job_drain(&settings.job, argv[1]);
    return command_exit(&drain, from_libcorf(status));
}

const command drain_command = {"drain", drain_main,
                               "Move a server's partitions away, and let it exit"};
