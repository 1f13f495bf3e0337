/* The file formats: each is a file of its own and a row in the table in format.c. */
#ifndef CORF_TOOLS_IO_FORMAT_H
#define CORF_TOOLS_IO_FORMAT_H

#include "tools/io/file.h"
#include "tools/io/source.h"

typedef struct format {
    const char *name;
    const char *extensions; /* separated by spaces */
    bool signed_content;    /* its first bytes tell it from every other format */
    bool binary;
    bool whole_rows; /* it writes optimizer state too; the others get plain_source() */
    bool words;      /* it can write words for keys */
    bool seeks;      /* it goes back to finish its header */
    bool (*recognise)(const task *job, file *input);
    /* Checks the whole file, so that the source can fail only if the disk does. */
    corf_status (*read)(task *job, file *input, source **rows);
    corf_status (*write)(task *job, source *rows, file *out);
} format;

extern const format format_corf, format_safetensors, format_npy, format_npz, format_csv, format_tsv,
    format_word2vec, format_fasttext, format_glove, format_word2vec_binary, format_paddle;

/* Opens and checks job->path, in the format that the options, its content or its name give. */
corf_status format_read(task *job, source **rows);

/* Saves a table's whole rows as job->path, in the format that the options or its name give. */
corf_status format_write(task *job, source *rows);

/* CORF_INVALID, with a list of the formats, unless one has this name. */
corf_status format_check_name(const char *name);

/* ---- What format.c needs of single formats ---- */

/* Whether the path or the options are those of a table that Paddle saved. */
bool paddle_is_meant(const task *job);

#endif
