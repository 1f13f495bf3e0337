/* Infers which columns of a CSV file hold the key and the values, from its header and first row.
 *
 * A series is a set of names with one stem and a number, such as v0, v1 and v2. If the header has
 * one, the names place the values. Otherwise they are taken in the order of their columns. */
#pragma once

#include "tools/io/text/row_parser.h"

#define NO_COLUMN SIZE_MAX

typedef struct columns {
    size_t key;    /* It may be NO_COLUMN. */
    size_t count;  /* A row has at most this many cells. */
    size_t needed; /* A row has at least this many. */
    size_t dim;
    size_t *value_columns; /* The column of each value. */
    size_t *candidates;    /* The columns of values that may really be the keys. */
    size_t candidate_count;
} columns;

/* Whether a header names a key, or has a series. */
bool columns_are_named(const cells *header);
bool columns_are_series(const cells *header);

/* Whether a line that has numbers is a header all the same, as in "word,0,1,2". `row` is the line
 * after it. */
bool columns_are_numbered(const cells *line, const cells *row);

/* Decides from the header and the first row, either of which may have no cells. The caller calls
 * columns_free(), also after a failure. */
corf_status columns_find(const row_parser *parser, const cells *header, const cells *row,
                         columns *self);
void columns_free(columns *self);

/* Where the column of keys is a guess, as in ",item,x,y", any other that has an integer in every
 * row is a candidate too. The first function lists the candidates after columns_find(), the second
 * drops those that a row rules out, and the third fails if any is left at the end. With `lists`,
 * the header's last name is that of a list of values. */
corf_status columns_list_candidates(columns *self, const io_task *task, const cells *header,
                                    const cells *row, bool lists);
void columns_sift_candidates(columns *self, const cells *row);
corf_status columns_check_candidates(const columns *self);
