/* Cutting a line into cells. */
#ifndef CORF_TOOLS_IO_CELLS_H
#define CORF_TOOLS_IO_CELLS_H

#include "tools/io/lines.h"

/* Begin with {0}. The cells point into the line. */
typedef struct cells {
    span *at;
    size_t count, capacity;
} cells;

void cells_free(cells *self);

/* Reads the next line that has anything in it, or gives CORF_DONE. With a `separator` of ' ', any
 * run of blanks separates and nothing is quoted. With another, cells are as in CSV: blanks round
 * one and empty ones at the end are dropped, and quotes may hold separators and, unless those are
 * tabs, line breaks. */
corf_status cells_next(cells *self, lines *text, char separator);

/* If the last cell is a list of numbers, as "[0.1, 0.2]" or "0.1 0.2", makes each a cell. */
corf_status cells_expand_list(cells *self);

/* How many of the cells from `first` on are numbers, NaN and the infinities included. */
size_t cells_count_numbers(const cells *self, size_t first);

/* Whether it is a title, a comment or a header: not even a damaged row. */
bool cells_are_prose(const cells *self);

/* Lets `look` read the start of a file, and gives its answer. */
bool cells_probe(const task *job, const file *input, bool (*look)(lines *text, cells *line));

#endif
