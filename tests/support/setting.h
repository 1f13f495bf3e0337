/* The settings of long runs, which are variables of the environment. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

static inline long setting(const char *name, long fallback)
{
    const char *text = getenv(name);
    if (text == NULL || text[0] == '\0')
        return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (*end == '\0' && value >= 0)
        return value;
    fprintf(stderr, "%s must be a whole number, not '%s'\n", name, text);
    exit(2);
}
