/* The `corf` command: finds the subcommand and runs it. */
#include "common/base.h"
#include "common/printable.h"
#include "tools/commands.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *summary; /* NULL: for the library's use, and not listed */
} commands[] = {
    {"run", run_command, "Run a training program on a private cluster"},
    {"status", status_command, "Show a job's members, tables and recent events"},
    {"drain", drain_command, "Move a server's partitions away, and let it exit"},
    {"stop", stop_command, "End a job"},
    {"checkpoint", checkpoint_command, "Save a job now, or list and verify its checkpoints"},
    {"dump", dump_command, "Write a table to a file"},
    {"restore", restore_command, "Set a table's rows from a file"},
    {"secret", secret_command, "Make a secret, with which a job can span machines"},
    {"bench", bench_command, "Measure speed and memory on this machine"},
    {"local", local_command, NULL},
};

static const program corf = {.name = "corf"};

bool job_is_named(const program *program, const corf_options *job)
{
    /* The options have these by now, and the library would let them overrule --no-encrypt=false. */
    unsetenv("CORF_NO_ENCRYPT");
    unsetenv("CORF_INSECURE");
    if (job->coordinator && strcmp(job->coordinator, "local") != 0)
        return true;
    options_complain(program, "name a running job with --coordinator HOST:PORT or in "
                              "$CORF_COORDINATOR");
    return false;
}

int command_failed(const program *program, const char *message)
{
    print_error_line(program->name, message);
    return EXIT_FAILURE;
}

static int print_help(void)
{
    puts("Usage: corf COMMAND [OPTION]...\n\n"
         "Corf is a parameter server. This command starts its jobs and looks into them.\n\n"
         "Commands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i].summary)
            printf("  %-11s %s\n", commands[i].name, commands[i].summary);
    puts("\n'corf COMMAND --help' describes one. 'corf --version' prints the version.");
    return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv)
{
    suggestion near = {.typed = argv[0]};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[0], commands[i].name) == 0)
            return commands[i].run(argc, argv);
        if (commands[i].summary)
            suggestion_offer(&near, commands[i].name);
    }
    if (argv[0][0] == '-')
        return options_complain(&corf, "a command must come before '%s'", argv[0]);
    if (near.best)
        return options_complain(&corf, "unknown command '%s'; did you mean %s?", argv[0],
                                near.best);
    return options_complain(&corf, "unknown command '%s'", argv[0]);
}

static int obey(int argc, char **argv)
{
    if (argc < 2)
        return options_complain(&corf, "a command is missing");
    if (strcmp(argv[1], "help") == 0 && argc > 2)
        return dispatch(2, (char *[]){argv[2], "--help", NULL});
    if (strcmp(argv[1], "help") == 0 || strcmp(argv[1], "--help") == 0 ||
        strcmp(argv[1], "-h") == 0)
        return print_help();
    if (strcmp(argv[1], "--version") == 0) {
        puts("corf " PACKAGE_VERSION);
        return EXIT_SUCCESS;
    }
    return dispatch(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    int exit_status = obey(argc, argv);
    if (exit_status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        error_set("cannot write the output: %s", strerror(errno));
        return command_failed(&corf, error_text());
    }
    return exit_status;
}
