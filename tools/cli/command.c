#include "tools/cli/command.h"

#include "common/program/printable.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void command_parse(const program *program, int argc, char **argv, void *settings, int *operands)
{
    int exit_status;
    if (!options_parse(program, argc, argv, settings, operands, &exit_status))
        exit(command_flush(exit_status));
}

void command_check_usage(const program *program, corf_status status)
{
    if (status != CORF_OK)
        exit(options_complain(program, "%s", error_text()));
}

void command_require_job(const program *program, const corf_options *job)
{
    /* The options hold these variables by now. The library would read them again, and let them
     * overrule --no-encrypt=false. */
    unsetenv("CORF_NO_ENCRYPT");
    unsetenv("CORF_INSECURE");
    if (!job->coordinator || strcmp(job->coordinator, "local") == 0)
        exit(options_complain(
            program, "name a running job with --coordinator HOST:PORT or in $CORF_COORDINATOR"));
}

int command_exit(const program *program, corf_status status)
{
    if (status == CORF_OK)
        return EXIT_SUCCESS;
    print_error_line(program->name, error_text());
    return EXIT_FAILURE;
}

int command_flush(int exit_status)
{
    if (exit_status != EXIT_SUCCESS || (fflush(stdout) == 0 && !ferror(stdout)))
        return exit_status;
    return command_exit(&(program){.name = "corf"},
                        fail(CORF_IO, "cannot write the output: %s", strerror(errno)));
}
