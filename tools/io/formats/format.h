/* The interface of a file format. A new format is a file in this folder that defines
 * `const format format_NAME`, and a row of FORMATS in tools/io/registry.c. */
#pragma once

#include "tools/io/text/row_parser.h"

typedef struct format {
    const char *name;
    const char *extensions; /* They are separated by spaces. */

    /* ---- Recognising a file. All of these may be left out. ---- */

    /* A signature tells a file from those of every other format, so it is looked for first. It is
     * the `magic` bytes at the start, or else whatever `has_signature` accepts. */
    const char *magic;
    bool (*has_signature)(const file *input);
    bool trusts_extension; /* Without a signature, the extension decides and no probe is run. */
    text_probe *probe;     /* The probes guess last, in the order of the rows. */
    /* Whether the path or the options ask for this format. A format that has this opens its own
     * files, and `read` gets no input. */
    bool (*claims)(const io_task *task);

    /* ---- Reading. A format has one of these. ---- */

    /* Checks the whole file, so that the source can fail only if the disk does. */
    corf_status (*read)(io_task *task, file *input, row_source **source);
    line_parser *parse;

    /* ---- Writing. A format without `write` can only be read. ---- */

    corf_status (*write)(io_task *task, row_source *source, file *out);
    bool is_binary;        /* It is not written to a terminal. */
    bool writes_full_rows; /* The others are given plain_source(). */
    bool writes_words;     /* It can write words in place of keys. */
    bool seeks;            /* It goes back to finish its header. */
} format;
