/* What every text format does with a row once it has found its cells: check it, and keep it in
 * temporary files until the whole file has proved good. */
#ifndef CORF_TOOLS_IO_PARSED_H
#define CORF_TOOLS_IO_PARSED_H

#include "tools/io/cells.h"
#include "tools/io/keys.h"
#include "tools/io/source.h"

typedef struct parsed_rows {
    task *job;
    key_reader keys;
    const char *unit; /* of places: "line", or "offset" */
    uint32_t dim;     /* 0 until parsed_set_dim() */
    uint64_t count;
    float *row;                  /* `dim` values */
    uint64_t guessed_keyless_at; /* the line from which the format guessed that there are no keys */

    file key_spool, value_spool;
    bool numbered;          /* the keys so far are 0, 1, 2 and so on */
    char mark;              /* the decimal mark, once it is known */
    uint64_t grouped_place; /* where the first value like 1,234 is, while every comma is such */
    bool fraction_in_first; /* some row's first value is not whole */
} parsed_rows;

/* A format's reader, for which CORF_DONE is success. */
typedef corf_status line_parser(parsed_rows *rows, lines *text, cells *line);

/* Gives the rows that `parse` finds. It may be called twice, from the start each time. */
corf_status parsed_lines(task *job, file *input, line_parser *parse, source **rows);

/* The same for a format of many files, whose `parse` calls parsed_read_file() on each. */
corf_status parsed_source(task *job, corf_status (*parse)(parsed_rows *rows, void *context),
                          void *context, source **rows);
corf_status parsed_read_file(parsed_rows *rows, file *input, line_parser *parse);

corf_status parsed_set_dim(parsed_rows *self, uint64_t dim);

/* Reads `count` cells into self->row, from `first` on. */
corf_status parsed_read_values(parsed_rows *self, const span *values, size_t first, size_t count,
                               uint64_t place);

/* Keeps self->row. Without a key, it is given its number. */
corf_status parsed_keep(parsed_rows *self, const span *key, uint64_t place);

/* Both of those, for a row that should have `dim` values. */
corf_status parsed_add(parsed_rows *self, const span *key, const span *values, size_t count,
                       uint64_t place);

/* Whether the first of the first row's `count` cells is a key, where no header says. */
bool parsed_starts_with_key(const parsed_rows *self, span first, size_t count);

#endif
