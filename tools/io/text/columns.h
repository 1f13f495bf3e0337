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
    size_t *rivals;   /* columns of values that may really be the keys */
    size_t rival_count;
} columns;

/* Whether a line that has numbers is a header all the same, as in "word,0,1,2". `row` is the
 * line after it. */
bool columns_are_numbered(const cells *line, const cells *row);

/* Decides from the header and the first row. Either may have no cells. The caller calls
 * columns_free(), also after a failure. */
corf_status columns_find(const parsed_rows *rows, const cells *header, const cells *row,
                         columns *found);
void columns_free(columns *self);

/* Where the keys' column is a guess, as in ",item,x,y", one that has an integer in every row is its
 * rival. They are listed after columns_find(), sifted by each row, and an error if left at the end.
 * With `lists`, the header's last name is of a list. */
corf_status columns_list_rivals(columns *self, const task *job, const cells *header,
                                const cells *row, bool lists);
void columns_sift_rivals(columns *self, const cells *row);
corf_status columns_check_rivals(const columns *self);

/* Whether the header names a key, or values alone. */
bool columns_are_named(const cells *header);

/* Whether it names the values one by one, as v0, v1 and so on. */
bool columns_are_series(const cells *header);

#endif
