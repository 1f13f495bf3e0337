/* The subcommands of `corf`. Each is a function here and a row of the table in main.c. It gets
 * the arguments from its own name onwards, and returns the exit status. */
#ifndef CORF_TOOLS_COMMANDS_H
#define CORF_TOOLS_COMMANDS_H

#include "common/options.h"
#include "common/trust.h"

int run_command(int argc, char **argv);
int local_command(int argc, char **argv);
int status_command(int argc, char **argv);
int drain_command(int argc, char **argv);
int stop_command(int argc, char **argv);
int checkpoint_command(int argc, char **argv);
int dump_command(int argc, char **argv);
int restore_command(int argc, char **argv);
int secret_command(int argc, char **argv);
int bench_command(int argc, char **argv);

/* The rows for a command that talks to a running job. `field` is a corf_options in `type`. */
/* clang-format off */
#define JOB_OPTIONS(type, field, default_timeout)                                                  \
    {"coordinator", OPTION_TEXT, offsetof(type, field.coordinator), "HOST:PORT",                   \
     .variable = "CORF_COORDINATOR",                                                               \
     .help = "The job's coordinator, or file:PATH for its --address-file."},                       \
    {"timeout", OPTION_SECONDS, offsetof(type, field.timeout), "SECONDS", default_timeout,         \
     .least = 0.001, .help = "How long to wait for an answer."},                                   \
    TRUST_OPTIONS(type, field)
/* clang-format on */

/* Whether the user has named a job. If not, this has printed a usage error. Call it before the
 * options go to the library. */
bool job_is_named(const program *program, const corf_options *job);

/* Prints `message` as one line and gives EXIT_FAILURE. The command has its own copy of
 * common/error.c, so a failure of libcorf is in corf_last_error() and not in error_text(). */
int command_failed(const program *program, const char *message);

#endif
