/* Writes rows a line each, for the formats that can have words in place of keys. */
#pragma once

#include "tools/io/base/source.h"
#include "tools/io/base/span.h"
#include "tools/io/bytes/file.h"

typedef struct line_style {
    char separator;
    bool numbers_rows; /* A row that has no key is given its number. */
    bool raw_values;   /* The values are written as bytes, and not as text. */
    corf_status (*print_word)(text_span word, file *out);
} line_style;

/* Drains the source, which has values alone. With a vocabulary in the task's options it writes
 * words, and the report counts the keys that have none. */
corf_status print_rows(io_task *task, row_source *source, const line_style *style, file *out);

/* This is the `print_word` of formats that cannot quote. It refuses a word that has a blank. */
corf_status print_bare_word(text_span word, file *out);
