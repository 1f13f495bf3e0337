/* Table-driven parsing of command lines. An option is one row of a table, which gives its flag, its
 * environment variable and its help. */
#pragma once

#include "common/program/option_values.h"

typedef struct program {
    const char *name;   /* "corf-server" */
    const char *prefix; /* "CORF_SERVER_"; NULL: only the variables that options name */
    const char *usage;  /* what follows the name */
    const char *about;  /* a paragraph or two for --help */
    const option *options;
    size_t count;
} program;

enum { EXIT_USAGE = 2 };

/* Fills `settings` from defaults, then variables, then flags. With `operands` NULL there may be
 * none; otherwise they are moved to argv[1] onwards and counted there. Returns false when the
 * program should exit with `*exit_status`: it has printed help, the version or a usage error. A
 * field that nothing sets is left as it was. An empty variable counts as unset. */
bool options_parse(const program *program, int argc, char **argv, void *settings, int *operands,
                   int *exit_status);

/* The same for a program that runs another: the first operand ends the options. The operands are
 * followed by NULL. */
bool options_parse_command(const program *program, int argc, char **argv, void *settings,
                           int *operands, int *exit_status);

/* Prints a usage error as options_parse() does, and gives EXIT_USAGE. */
int options_complain(const program *program, const char *format, ...) PRINTF_LIKE(2);

/* Finds the word that a user probably meant. Begin with {.typed = ...} and offer each candidate. */
typedef struct suggestion {
    const char *typed;
    const char *best; /* NULL while none is near enough */
    size_t distance;
} suggestion;

void suggestion_offer(suggestion *suggestion, const char *candidate);
