/* One option of a program, and parsing its value from what the user typed. */
#pragma once

#include "common/base/error.h"

typedef enum option_type {
    OPTION_FLAG,    /* bool */
    OPTION_TEXT,    /* const char *, pointing into argv or the environment */
    OPTION_COUNT,   /* uint32_t */
    OPTION_RANGE,   /* option_range, from MIN or MIN:MAX */
    OPTION_SECONDS, /* double, from 1.5, 200ms, 5m and the like */
    OPTION_SIZE,    /* uint64_t, from 512M, 4GiB and the like */
} option_type;

typedef struct option_range {
    uint32_t low, high; /* high is the option's `most` when not given */
} option_range;

typedef struct option {
    const char *name; /* "heartbeat-timeout" */
    option_type type;
    size_t offset;        /* of its field in the program's settings */
    const char *argument; /* "SECONDS" */
    const char *fallback; /* the default as a user would type it, or NULL */
    double least, most;   /* for numbers; a `most` of 0 is no bound */
    const char *variable; /* NULL: the program's prefix, then the name in capitals */
    const char *help;
} option;

/* Stores the value in the option's field of `settings`. On failure the error message is written to
 * follow the option's name: "must be at least 1". */
corf_status option_read_value(const option *option, const char *text, void *settings);
