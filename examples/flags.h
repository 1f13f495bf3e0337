/* Command lines: one table gives the options, their checks and --help. */
#ifndef EXAMPLES_FLAGS_H
#define EXAMPLES_FLAGS_H

#include <stddef.h>
#include <stdint.h>

#define UNSET UINT32_MAX

/* Exactly one of `count`, `real` and `text` is set. What it points to is the default, which --help
 * shows unless it is 0, UNSET or NULL. */
struct flag {
    const char *name;
    const char *argument;
    const char *help;
    uint32_t *count;
    uint32_t least; /* of `count` */
    double *real;   /* not negative */
    const char **text;
};

/* Sets the values, and returns the arguments that are not options, ended by NULL. Exits on --help
 * and on bad usage. */
char **parse_flags(int argc, char **argv, const char *usage, const struct flag *flags,
                   size_t count);

#endif
