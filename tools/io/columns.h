/* Which columns of a CSV file hold the key and the values. */
#ifndef CORF_TOOLS_IO_COLUMNS_H
#define CORF_TOOLS_IO_COLUMNS_H

#include "tools/io/parsed.h"

#define NO_COLUMN SIZE_MAX

typedef struct columns {
    size_t key;    /* or NO_COLUMN */
    size_t count;  /* a row has at most this many cells */
    size_t needed; /* and at least this many */
    size_t dim;
    size_t *of_value; /* each value's column */
} columns;

/* Whether a line that has numbers is a header all the same, as in "word,0,1,2". `row` is the
 * line after it. */
bool columns_are_numbered(const cells *line, const cells *row);

/* Decides from the header and the first row. Either may have no cells. The caller frees
 * `of_value`, also after a failure. */
corf_status columns_find(const parsed_rows *rows, const cells *header, const cells *row,
                         columns *found);

/* Whether the header names a key, or values alone. */
bool columns_are_named(const cells *header);

/* Whether it names the values one by one, as v0, v1 and so on. */
bool columns_are_series(const cells *header);

#endif
