/* The metrics that members send the coordinator with their heartbeats and reports: counters that
 * only grow, and the scalars that a program reports by name. */
#pragma once

#include "common/protocol/wire.h"

/* These numbers are on the wire, so new ones go last. */
typedef enum counter {
    COUNT_PULLS, /* of one table each, answered by the servers */
    COUNT_PULLED_ROWS,
    COUNT_PULLED_BYTES,
    COUNT_PULL_MICROSECONDS,
    COUNT_PUSHES,
    COUNT_PUSHED_ROWS,
    COUNT_PUSHED_BYTES,
    COUNT_PUSH_MICROSECONDS,
    COUNT_STALENESS_SAMPLES, /* from here on they are a shard's */
    COUNT_STALENESS_SUM,
    COUNTERS
} counter;

enum { SCALAR_NAME_SIZE = 64 };

typedef struct average {
    double sum;
    uint64_t count;
} average;

typedef struct scalars {
    size_t count;
    char names[CORF_MAX_SCALARS][SCALAR_NAME_SIZE];
    average reported[CORF_MAX_SCALARS]; /* since they were last taken */
} scalars;

/* The index of a name, which is added if it is new. -1 when there are CORF_MAX_SCALARS others. */
int scalars_index(scalars *self, const char *name);

/* The memory that a message with scalars points into. */
typedef struct scalars_message {
    Wire__Scalar items[CORF_MAX_SCALARS], *pointers[CORF_MAX_SCALARS];
} scalars_message;

/* Moves what has been reported into a heartbeat, which then points into both other arguments. */
void scalars_take(scalars *self, scalars_message *storage, Wire__Heartbeat *beat);
