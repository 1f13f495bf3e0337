/* The first line of word2vec's text and binary files: "ROWS DIM". */
#ifndef CORF_TOOLS_IO_WORD2VEC_H
#define CORF_TOOLS_IO_WORD2VEC_H

#include "tools/io/parsed.h"
#include "tools/io/printer.h"

typedef struct word2vec_header {
    uint64_t rows, dim;
} word2vec_header;

/* Reads up to the end of the header, past any title. */
corf_status word2vec_read_header(lines *text, cells *line, word2vec_header *header,
                                 uint64_t *skipped_lines);

/* Writes the header and the rows. */
corf_status word2vec_write(task *job, source *rows, const line_style *style, file *out);

#endif
