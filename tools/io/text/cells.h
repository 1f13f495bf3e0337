/* The tokenizer of the text formats, which cuts a line into cells. It follows RFC 4180 for CSV, and
 * forgives what spreadsheets and people add to that. */
#pragma once

#include "tools/io/text/lines.h"

/* A zeroed one is empty. The cells point into the line, and so are valid until the next is read. */
typedef struct cells {
    text_span *at;
    size_t count, capacity;
} cells;

void cells_free(cells *self);

/* Reads the next line that has a cell, or returns CORF_DONE. With a `separator` of ' ', any run of
 * blanks separates and nothing is quoted. With another, cells are as in CSV: blanks around a cell
 * and empty cells at the end are dropped, and quotes may hold separators and, unless those are
 * tabs, line breaks. */
corf_status cells_next(cells *self, lines *text, char separator);

/* If the last cell is a list of numbers, as "[0.1, 0.2]" or "0.1 0.2", makes each a cell. */
corf_status cells_expand_list(cells *self);

/* Makes `self` a copy of a line that is not empty. The copy has its own text, and so stays
 * valid. */
corf_status cells_copy(cells *self, const cells *line);

/* How many of the cells from `first` on are numbers, NaN and the infinities included. */
size_t cells_count_numbers(const cells *self, size_t first);

/* Whether the line has no number at all, as in a title, a comment or a header. Even a damaged row
 * has some. */
bool cells_are_prose(const cells *self);

/* A probe reads the start of a file with these, and says whether it is of some format. */
typedef bool text_probe(lines *text, cells *line);

/* Runs a probe. A file that cannot be read is of no format. */
bool cells_probe(const io_task *task, const file *input, text_probe *probe);
