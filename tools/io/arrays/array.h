/* Reads strided arrays that lie in files as a row source: one array of values, and perhaps one of
 * keys. The array formats only have to find theirs. */
#pragma once

#include "tools/io/arrays/element.h"
#include "tools/io/base/source.h"
#include "tools/io/bytes/file.h"

/* This only describes an array. It owns neither the name nor the file. */
typedef struct array {
    const char *name; /* It is needed only in a file that holds several arrays. */
    file *file;
    uint64_t offset;
    element_type type;
    uint32_t axes;
    uint64_t shape[CORF_MAX_AXES];
    bool is_column_major;  /* The array is in Fortran's order. */
    uint64_t record_bytes; /* The stride of the rows if other data lies between them, or else 0. */
} array;

/* The size of the elements without any gaps, or UINT64_MAX if that overflows. */
uint64_t array_bytes(const array *self);

/* `keys` may be NULL. The source has its own handles on the files, so the caller may close them. */
corf_status array_source(const io_task *task, const array *keys, const array *values,
                         row_source **source);

/* The same for arrays from a user's file. It first reads them through, to check that every value is
 * finite and that the keys are of the form asked for. */
corf_status array_source_checked(const io_task *task, const array *keys, const array *values,
                                 row_source **source);
