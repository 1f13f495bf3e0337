/* What the page plots: samples of the job, in bounded memory. A zeroed history is empty. */
#pragma once

#include "coordinator/coordinator.h"

#include <jansson.h>

enum { HISTORY_POINTS = 600 };

/* The sum of some consecutive samples. */
typedef struct history_point {
    nanoseconds at; /* of the last */
    uint32_t samples;
    double steps, rates[COUNTERS];
    average scalars[CORF_MAX_SCALARS];
} history_point;

typedef struct history {
    bool is_whole;     /* when it is full, it halves its points instead of dropping the oldest */
    unsigned halvings; /* a point holds two to this power of samples */
    size_t first, count;
    history_point points[HISTORY_POINTS];
    scalars names;
} history;

void history_add(history *self, const job_sample *sample, nanoseconds now);

/* An object of lists, each with a number or null for every point. docs/operations.md has it. */
json_t *history_json(const history *self, nanoseconds now);
