/* Writing rows a line each, for the formats that can have words. */
#ifndef CORF_TOOLS_IO_PRINTER_H
#define CORF_TOOLS_IO_PRINTER_H

#include "tools/io/file.h"
#include "tools/io/source.h"
#include "tools/io/span.h"

typedef struct line_style {
    char separator;
    bool numbers_rows; /* rows that have no key get their number */
    bool raw_values;   /* as bytes, not as text */
    corf_status (*print_word)(span word, file *out);
} line_style;

corf_status print_rows(task *job, source *rows, const line_style *style, file *out);

/* A `print_word` for formats that cannot quote: it refuses a word with a blank. */
corf_status print_bare_word(span word, file *out);

#endif
