/* The interface of a command of `corf`, and what most commands share. To add one, write a file in
 * tools/commands that defines `const command NAME_command`, and give it a row in tools/main.c. */
#pragma once

#include "common/auth/security.h"
#include "common/base/base.h"
#include "common/program/options.h"

typedef struct command {
    const char *name;
    /* It gets the arguments from the command's own name on, and returns the exit status. */
    int (*run)(int argc, char **argv);
    const char *summary; /* A command without one is for the library's use, and is not listed. */
} command;

/* These are the options of a command that talks to a running job. `field` is a corf_options in
 * `type`. */
/* clang-format off */
#define JOB_OPTIONS(type, field, default_timeout)                                                  \
    {"coordinator", OPTION_TEXT, offsetof(type, field.coordinator), "HOST:PORT",                   \
     .variable = "CORF_COORDINATOR",                                                               \
     .help = "The job's coordinator, or file:PATH for its --address-file."},                       \
    {"timeout", OPTION_SECONDS, offsetof(type, field.timeout), "SECONDS", default_timeout,         \
     .least = 0.001, .help = "How long to wait for an answer."},                                   \
    SECURITY_OPTIONS(type, field)
/* clang-format on */

/* The next three exit if the command cannot go on, after printing the help or a usage error. */

/* This is options_parse(). */
void command_parse(const program *program, int argc, char **argv, void *settings, int *operands);

/* Requires that the user has named a job. Call it before the options go to the library. */
void command_require_job(const program *program, const corf_options *job);

/* Treats a failure as a usage error. */
void command_check_usage(const program *program, corf_status status);

/* Returns the exit status for `status`, and prints the error message of a failure. That must be in
 * error_text(), so a status from libcorf goes through from_libcorf() first. */
int command_exit(const program *program, corf_status status);

/* Flushes stdout, and returns the exit status, which becomes a failure if that cannot be done. */
int command_flush(int exit_status);
