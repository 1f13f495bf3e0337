/* Where loaded rows go, and what it takes for a file to fit there. */
#ifndef CORF_TOOLS_IO_SINK_H
#define CORF_TOOLS_IO_SINK_H

#include "tools/io/source.h"
#include "tools/io/task.h"

typedef struct sink sink;

struct sink {
    const table_spec *spec;
    /* Sets sparse rows or dense blocks: whole ones, or their values alone. */
    corf_status (*set)(sink *self, piece rows, bool whole, bool if_absent);
};

/* Tells the readers what the file is meant for, which settles some of their doubts. */
void sink_expect(task *job, const table_spec *spec);

/* The table that a file would make. */
corf_status sink_define(const task *job, const layout *file, const char *name, table_spec *spec);

/* CORF_CONFLICT, with what to do about it, unless the rows suit the table. */
corf_status sink_check(const task *job, const layout *file, const table_spec *spec);

/* Checks that, then sets all the rows. */
corf_status sink_fill(task *job, source *rows, sink *table);

#endif
