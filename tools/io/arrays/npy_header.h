/* Reads and writes the header of numpy's npy format, which each member of an npz file has too. */
#pragma once

#include "tools/io/arrays/array.h"

#define NPY_MAGIC "\x93NUMPY"

enum {
    NPY_PREFIX_BYTES = 12, /* npy_header_size() needs this many. */
    NPY_MAX_HEADER = 64 * KIB,
    NPY_WRITTEN_HEADER = 256,
    NPY_MAX_FIELDS = 16,
};

typedef struct npy_header {
    /* These are the fields of an array of records, or else one array with an empty name. The caller
     * sets their `file`. */
    array fields[NPY_MAX_FIELDS];
    size_t count;
    uint64_t file_size; /* The size that the header implies, or 0 for a type of unknown size. */
} npy_header;

/* Finds the header's size, at most NPY_MAX_HEADER, in the file's first NPY_PREFIX_BYTES. */
corf_status npy_header_size(const char *prefix, size_t *size);

/* `size` comes from npy_header_size(). This changes `bytes`, and the names point into them. */
corf_status npy_header_parse(char *bytes, size_t size, npy_header *header);

/* Fails unless a file has the `implied` size, which is its header's `file_size`. */
corf_status npy_check_size(uint64_t implied, uint64_t size);

/* Leaves room for a header in an empty file, since the number of rows is known only at the end. */
corf_status npy_header_reserve(file *out);

/* Fills that room. `type` is written as in Python, such as "'<f4'". */
corf_status npy_header_write(file *out, const char *type, const uint64_t *shape, uint32_t axes);
