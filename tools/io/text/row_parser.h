/* What every text format does with a row once it has found its cells: it converts and checks them,
 * and keeps the row in a spool until the whole file has proved good.
 *
 * A `place` is the line or the offset of a row, for error messages. */
#pragma once

#include "tools/io/rows/spool.h"
#include "tools/io/text/cells.h"
#include "tools/io/text/key_reader.h"

typedef struct row_parser {
    io_task *task;
    uint32_t dim;   /* It is 0 until row_parser_set_dim(). */
    uint64_t count; /* How many rows have been kept. */
    float *row;     /* The next row's `dim` values. A format may fill them in itself. */
    key_reader keys;
    row_spool spool;

    /* The rest is evidence about the file, which is judged at its end. */
    const char *unit;       /* What places count: "line" or "offset". */
    bool numbered;          /* The keys so far are 0, 1, 2 and so on. */
    char mark;              /* The decimal mark, once it is known. */
    uint64_t grouped_place; /* The first value like 1,234, while every comma is like that. */
    /* The line from which the format guessed that there are no keys. */
    uint64_t guessed_keyless_at;
    bool fraction_in_first; /* The first value of some row is not a whole number. */
} row_parser;

/* A format's parser reads all of `text`, with `line` for its cells. CORF_DONE counts as success. */
typedef corf_status line_parser(row_parser *parser, lines *text, cells *line);

/* A file walker applies `parse` to each file of a table. row_parser_read_file() is the walker for a
 * table in one file, and others call that. */
typedef corf_status file_walker(row_parser *parser, file *input, line_parser *parse);
corf_status row_parser_read_file(row_parser *parser, file *input, line_parser *parse);

/* Calls `walk` with `input` and `parse`, and gives the rows that it finds. If the form of the keys
 * was guessed wrongly, it does so a second time with a new parser. */
corf_status row_parser_run(io_task *task, corf_key_form form, file_walker *walk, file *input,
                           line_parser *parse, row_source **source);

/* The rest is for parsers, which call this once before their first row. */
corf_status row_parser_set_dim(row_parser *self, uint64_t dim);

/* Reads `count` cells into self->row, from its value `first` on. */
corf_status row_parser_read_values(row_parser *self, const text_span *values, size_t first,
                                   size_t count, uint64_t place);

/* Keeps self->row. If `key` is NULL, the row's number is its key. */
corf_status row_parser_keep(row_parser *self, const text_span *key, uint64_t place);

/* Reads and keeps a row, which should have `dim` values. */
corf_status row_parser_add(row_parser *self, const text_span *key, const text_span *values,
                           size_t count, uint64_t place);

/* Guesses whether the `first` of the first row's `count` cells is a key, where no header says. */
bool row_parser_starts_with_key(const row_parser *self, text_span first, size_t count);

/* Notes the guess that the rows have no keys, so that it is checked at the end. */
void row_parser_guess_keyless(row_parser *self, uint64_t place);
