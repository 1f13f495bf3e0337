/* The header of an npy file, which the members of an npz file have too. */
#ifndef CORF_TOOLS_IO_NPY_HEADER_H
#define CORF_TOOLS_IO_NPY_HEADER_H

#include "tools/io/array.h"

enum {
    NPY_PREFIX_BYTES = 12, /* enough for npy_header_size() */
    NPY_MAX_HEADER = 64 * KIB,
    NPY_WRITTEN_HEADER = 256,
    NPY_MAX_FIELDS = 16,
};

/* One array with an empty name, or the fields of an array of records. Their `file` is NULL. */
typedef struct npy_header {
    named_array fields[NPY_MAX_FIELDS];
    size_t count;
    uint64_t file_size; /* that the header implies; 0 for a type of unknown size */
} npy_header;

/* From the first NPY_PREFIX_BYTES. At most NPY_MAX_HEADER. */
corf_status npy_header_size(const char *prefix, size_t *size);

/* Cuts up `bytes`, which the names then point into. */
corf_status npy_header_parse(char *bytes, size_t size, npy_header *header);

/* CORF_CORRUPT unless the file is as long as its header says. */
corf_status npy_check_size(const npy_header *header, uint64_t size);

/* Writes over the first NPY_WRITTEN_HEADER bytes. `type` is in Python: "'<f4'". */
corf_status npy_header_write(file *out, const char *type, const uint64_t *shape, uint32_t axes);

/* Leaves room for that in an empty file. */
corf_status npy_header_reserve(file *out);

#endif
