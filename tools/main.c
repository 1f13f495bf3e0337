/* The `corf` command, which finds the subcommand in a table and runs it. */
#include "tools/cli/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* `corf --help` lists the commands in this order. */
#define COMMANDS(ROW)                                                                              \
    ROW(run)                                                                                       \
    ROW(status)                                                                                    \
    ROW(drain)                                                                                     \
    ROW(stop)                                                                                      \
    ROW(checkpoint)                                                                                \
    ROW(dump)                                                                                      \
    ROW(restore)                                                                                   \
    ROW(secret)                                                                                    \
    ROW(bench)                                                                                     \
    ROW(local)

#define DECLARE(name) extern const command name##_command;
#define POINT_TO(name) &name##_command,
COMMANDS(DECLARE)
static const command *const commands[] = {COMMANDS(POINT_TO)};

static const program corf = {.name = "corf"};

static int print_help(void)
{
    puts("Usage: corf COMMAND [OPTION]...\n\n"
         "Corf is a parameter server. This command starts its jobs and looks into them.\n\n"
         "Commands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i]->summary)
            printf("  %-11s %s\n", commands[i]->name, commands[i]->summary);
    puts("\n'corf COMMAND --help' describes one. 'corf --version' prints the version.");
    return EXIT_SUCCESS;
}

static int run_command_named(int argc, char **argv)
{
    suggestion nearest = {.typed = argv[0]};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[0], commands[i]->name) == 0)
            return commands[i]->run(argc, argv);
        if (commands[i]->summary)
            suggestion_offer(&nearest, commands[i]->name);
    }
    if (argv[0][0] == '-')
        return options_complain(&corf, "a command must come before '%s'", argv[0]);
    if (nearest.best)
        return options_complain(&corf, "unknown command '%s'; did you mean %s?", argv[0],
                                nearest.best);
    return options_complain(&corf, "unknown command '%s'", argv[0]);
}

static int run(int argc, char **argv)
{
    if (argc < 2)
        return options_complain(&corf, "a command is missing");
    if (strcmp(argv[1], "help") == 0 && argc > 2)
        return run_command_named(2, (char *[]){argv[2], "--help", NULL});
    if (strcmp(argv[1], "help") == 0 || strcmp(argv[1], "--help") == 0 ||
        strcmp(argv[1], "-h") == 0)
        return print_help();
    if (strcmp(argv[1], "--version") == 0) {
        puts("corf " PACKAGE_VERSION);
        return EXIT_SUCCESS;
    }
    return run_command_named(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
    return command_flush(run(argc, argv));
}
