/* Corf's tables to and from files: its own exact format, safetensors, npy, npz, CSV, TSV,
 * word2vec, GloVe and fastText, and from Paddle's saved sparse tables.
 *
 * Rows stream through the calling process in constant memory. What a format or a pipe cannot
 * stream goes through a temporary file, in $TMPDIR or beside the file being saved. Failures are
 * reported as in corf.h. Any thread may call; the locale plays no part.
 */
#ifndef CORF_IO_H
#define CORF_IO_H

#include <corf.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* How the keys of a file are read. A word's key is corf_key() of its bytes. */
typedef enum corf_key_form {
    CORF_KEYS_AUTO = 0,  /* integers if all are, words if half are; otherwise an error */
    CORF_KEYS_INT = 1,   /* 1984 is the key 1984, and a word is an error */
    CORF_KEYS_TEXT = 2,  /* 1984 is a word */
    CORF_KEYS_MIXED = 3, /* 1984 is the key 1984, and words are words */
    CORF_KEYS_NONE = 4,  /* the file has no keys: rows are numbered from 0 */
} corf_key_form;

/* Reads "auto", "int", "text", "mixed" or "none", in either case. */
corf_status corf_parse_key_form(const char *name, corf_key_form *form);

/* Begin with CORF_IO_OPTIONS_INIT. Every default is 0, so a binding need only set `size`. */
typedef struct corf_io_options {
    size_t size;
    /* "corf", "safetensors", "npy", "npz", "csv", "tsv", "word2vec", "word2vec-binary", "glove",
     * "fasttext" or "paddle", with ".gz" after it to compress. NULL: by name and content. */
    const char *format;
    uint64_t key_seed; /* for corf_key() */
    /* Called often on the calling thread. `stage` is "unpacking", "checking", "loading", "saving"
     * or "packing"; `done` and `total` count bytes, and a `total` of 0 is unknown. False ends the
     * call with CORF_INTERRUPTED. */
    bool (*progress)(void *context, const char *stage, uint64_t done, uint64_t total);
    void *context;

    /* Saving */
    uint64_t since_step; /* only the rows changed since this global step; 0: all */
    const char *vocab;   /* a file with a word on each line, to write in place of its key */

    /* Loading */
    bool if_absent;   /* leave the rows that the table has already */
    bool values_only; /* leave out a .corf file's optimizer state and counters */
    bool dense;       /* corf_restore(): a matrix without keys makes a dense table */
    char decimal;     /* '.' or ','; 0: whichever the text uses */
    corf_key_form keys;
    const char *tensor, *key_tensor; /* which arrays of a safetensors or npz file; NULL: guess */
    const char *paddle_rule;         /* "sgd", "adagrad", "std-adagrad" or "adam" */
    uint32_t paddle_dim;             /* Paddle's embedx_dim, one less than the table's dim */
    bool replace;                    /* the table's other rows go, once the file has been checked */
    uint8_t reserved[3];
} corf_io_options;

#define CORF_IO_OPTIONS_INIT corf_io_defaults()

void corf_io_options_init(corf_io_options *options, size_t size);

static inline corf_io_options corf_io_defaults(void)
{
    corf_io_options options;
    corf_io_options_init(&options, sizeof options);
    return options;
}

/* What a call did. */
typedef struct corf_io_report {
    const char *format;     /* its name; never freed */
    uint64_t rows;          /* in the file; for a dense table, values */
    uint64_t step;          /* saving: as `since_step`, gives every change that this file lacks */
    uint64_t unnamed_keys;  /* saving: keys written as numbers, since `vocab` lacks their words */
    uint64_t skipped_lines; /* loading: titles and comments in a text file */
    uint64_t checkpoint;    /* corf_restore(): the one that has the rows, or 0 */
    /* Loading: what the user should be warned of, if it is not 0. */
    uint64_t unended_files; /* text files whose last line has no line end, as if cut short */
    uint64_t repeated_keys; /* at least this many rows have the key of an earlier one */
    uint64_t reserved[3];
} corf_io_report;

/* In the calls below, `options` and `report` may be NULL, and a `path` of "-" is standard output
 * or input. */

/* Writes a snapshot of the table while training goes on. The file appears whole or not at all:
 * after a failure, an older one of that name is as it was. */
corf_status corf_save(corf_table *table, const char *path, const corf_io_options *options,
                      corf_io_report *report);

/* Sets the rows that the file has and leaves the others. The whole file is checked first: a bad
 * one changes nothing, and the error gives its line or offset. */
corf_status corf_load(corf_table *table, const char *path, const corf_io_options *options,
                      corf_io_report *report);

/* As corf_load(), into the table `name`, which is created if need be. The file gives its kind and
 * its dim or shape. `definition` gives the rest, and a table that exists must agree with it; with
 * NULL, a new table has the definition in a .corf file, or else the defaults. In a job with a
 * --checkpoint-dir it ends with a checkpoint, so that no rollback undoes it. */
corf_status corf_restore(corf_comm *comm, const char *name, const corf_table_options *definition,
                         const char *path, const corf_io_options *options, corf_io_report *report);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
