/* A row sink is the table that loaded rows go to. This module gathers a source's chunks into large
 * writes for it. */
#pragma once

#include "tools/io/base/source.h"
#include "tools/io/base/task.h"

/* To count the keys that repeat, each is compared with the one before it and with so many of the
 * first distinct ones. Past those, the count is a lower bound. */
enum { REMEMBERED_KEYS = 100000 };

typedef struct row_sink row_sink;

/* An implementation makes this the first field of its own struct. */
struct row_sink {
    const table_spec *spec;
    /* Sets sparse rows or dense blocks, either as full rows or as their values alone. */
    corf_status (*set)(row_sink *self, row_chunk chunk, bool are_full, bool if_absent);
};

/* Checks that the rows suit the table (see fit.h), and then sets them all. If it fails part of the
 * way, the error message says how far it got. */
corf_status sink_fill(io_task *task, row_source *source, row_sink *sink);
