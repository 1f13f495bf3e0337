/* libcorf-io saves Corf's tables to files and loads them. It knows Corf's own exact format,
 * safetensors, npy, npz, CSV, TSV, word2vec, GloVe and fastText, and it also reads the sparse
 * tables that Paddle saves.
 *
 * Rows stream through the calling process in constant memory. What a format or a pipe cannot stream
 * goes through a temporary file, in $TMPDIR or beside the file being saved. Failures are reported
 * as in corf.h. Any thread may call these functions, and the locale plays no part. */
#ifndef CORF_IO_H
#define CORF_IO_H

#include <corf.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* How the keys of a file are read. A word's key is corf_key() of its bytes. */
typedef enum corf_key_form {
    CORF_KEYS_AUTO = 0,  /* Integers if all are, words if half are, and otherwise an error. */
    CORF_KEYS_INT = 1,   /* 1984 is the key 1984, and a word is an error. */
    CORF_KEYS_TEXT = 2,  /* 1984 is a word. */
    CORF_KEYS_MIXED = 3, /* 1984 is the key 1984, and words are words. */
    CORF_KEYS_NONE = 4,  /* The file has no keys, and its rows are numbered from 0. */
} corf_key_form;

/* Reads "auto", "int", "text", "mixed" or "none", in either case. */
corf_status corf_parse_key_form(const char *name, corf_key_form *form);

/* Begin with CORF_IO_OPTIONS_INIT. Every default is 0, so a binding need only set `size`. */
typedef struct corf_io_options {
    size_t size;
    /* It is "corf", "safetensors", "npy", "npz", "csv", "tsv", "word2vec", "word2vec-binary",
     * "glove", "fasttext" or "paddle", with ".gz" after it to compress. With NULL, the file's name
     * and content decide. */
    const char *format;
    uint64_t key_seed; /* The seed with which corf_key() turns words into keys. */
    /* This is called often, on the calling thread. `stage` is "unpacking", "checking", "loading",
     * "saving" or "packing"; `done` and `total` count bytes, and a `total` of 0 is unknown.
     * Returning false ends the call with CORF_INTERRUPTED. */
    bool (*progress)(void *context, const char *stage, uint64_t done, uint64_t total);
    void *context;

    /* Saving */
    uint64_t since_step; /* Save only the rows changed since this global step, or all with 0. */
    const char *vocab;   /* A file with a word on each line, to write in place of its key. */

    /* Loading */
    bool if_absent;   /* Leave the rows that the table has already. */
    bool values_only; /* Leave out a .corf file's optimizer state and counters. */
    bool dense;       /* In corf_restore(), a matrix without keys makes a dense table. */
    char decimal;     /* The decimal mark is '.' or ',', or with 0 whichever the text uses. */
    corf_key_form keys;
    const char *tensor, *key_tensor; /* The arrays of a safetensors or npz file. NULL guesses. */
    const char *paddle_rule;         /* It is "sgd", "adagrad", "std-adagrad" or "adam". */
    uint32_t paddle_dim;             /* Paddle's embedx_dim, one less than the table's dim. */
    bool replace;                    /* Remove the table's other rows, once the file is checked. */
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
    const char *format;     /* The name of the file's format, which is never freed. */
    uint64_t rows;          /* The rows in the file, or for a dense table its values. */
    uint64_t step;          /* Saving: as `since_step`, it gives each change the file lacks. */
    uint64_t unnamed_keys;  /* Saving: the keys that `vocab` has no word for. */
    uint64_t skipped_lines; /* Loading: the titles and comments in a text file. */
    uint64_t checkpoint;    /* corf_restore(): the checkpoint that has the rows, or 0. */
    /* After loading, warn the user if either of these is not 0. */
    uint64_t unended_files; /* Text files whose last line has no line end, as if cut short. */
    uint64_t repeated_keys; /* At least this many rows have the key of an earlier one. */
    /* After saving, warn the user if any rows, or blocks of a dense table, held a NaN or an
     * infinity. The file has 0 for those numbers, and for these rows' optimizer state. */
    uint64_t zeroed_rows, first_zeroed_key;
    uint64_t reserved[1];
} corf_io_report;

/* In the calls below, `options` and `report` may be NULL, and a `path` of "-" is standard output or
 * input. */

/* Writes a snapshot of the table while training goes on. The file appears whole or not at all:
 * after a failure, an older one of that name is as it was. */
corf_status corf_save(corf_table *table, const char *path, const corf_io_options *options,
                      corf_io_report *report);

/* Sets the rows that the file has and leaves the others. The whole file is checked first: a bad one
 * changes nothing, and the error gives its line or offset. */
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
